// For callers that the loader binds straight to an HDF5, by RTLD_DEEPBIND or dlsym. The auditor gives them a
// function from here instead, which stands for that one library's.
#include <dlfcn.h>

#include <array>
#include <atomic>
#include <cstring>
#include <utility>

#include "client/shim/forwarding.h"

namespace sds {
namespace {

constexpr size_t kLibraries = 8;

struct Slot {
  // The library is found at the first call, as the loader is busy while it binds.
  Target target() {
    if (library.load() == nullptr) library = library_of(function);
    return {library, function};
  }

  std::atomic<void*> function;
  std::atomic<void*> library;
};

using Slots = std::array<Slot, kLibraries>;
Slots reading_slots;
Slots writing_slots;

template <size_t kNumber>
int read_stand_in(Id dataset, Id type, Id memory_space, Id file_space, Id transfer, void* buffer) {
  Target target = reading_slots[kNumber].target();
  if (is_reading) target.library = nullptr;
  return read_one(target, dataset, type, memory_space, file_space, transfer, buffer);
}

template <size_t kNumber>
int write_stand_in(Id dataset, Id type, Id memory_space, Id file_space, Id transfer, void* buffer) {
  return write_to(writing_slots[kNumber].target(), 1, &dataset, dataset, type, memory_space, file_space,
                  transfer, buffer);
}

template <size_t... kNumbers>
void* claim(bool reads, void* function, std::index_sequence<kNumbers...> /*numbers*/) {
  for (size_t number = 0; number < kLibraries; ++number) {
    void* held = nullptr;
    if (!(reads ? reading_slots : writing_slots)[number].function.compare_exchange_strong(held, function) &&
        held != function)
      continue;
    constexpr std::array kReads{read_stand_in<kNumbers>...};
    constexpr std::array kWrites{write_stand_in<kNumbers>...};
    return reinterpret_cast<void*>((reads ? kReads : kWrites)[number]);
  }
  return nullptr;
}

// The auditor lives in a namespace of its own, and learns the address by watching this call of dlsym.
__attribute__((constructor)) void show_stand_ins() {
  // Storing it prevents a tail call, by which dlsym would take the loader for its caller, and crash.
  [[maybe_unused]] void* volatile shown = dlsym(RTLD_DEFAULT, kStandInSymbol);
}

}  // namespace

SDS_EXPORT void* sds_find_stand_in(const char* name, void* function) {
  const bool reads = std::strcmp(name, "H5Dread") == 0;
  if (!reads && std::strcmp(name, "H5Dwrite") != 0) return nullptr;
  return claim(reads, function, std::make_index_sequence<kLibraries>());
}

}  // namespace sds
