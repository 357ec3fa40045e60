// The functions that the shim takes over. The engine is loaded, locally, at the first read.
#include <dlfcn.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <climits>
#include <cstdio>
#include <cstring>

#include "client/shim/call.h"
#include "client/shim/find_hdf5.h"

#define SDS_EXPORT extern "C" __attribute__((visibility("default")))

namespace sds {
namespace {

int pass_through(const Call& call) { return call.forward(call, call.memory_spaces, call.file_spaces); }

constexpr EngineEntry kNoEngine = {pass_through, [] {}};
std::atomic<const EngineEntry*> loaded_engine;
void (*next_exit)(int);

const EngineEntry* load_engine() {
  Dl_info shim;
  if (dladdr(&loaded_engine, &shim) == 0) return &kNoEngine;
  const char* slash = std::strrchr(shim.dli_fname, '/');
  const int folder_length = slash != nullptr ? static_cast<int>(slash + 1 - shim.dli_fname) : 0;
  char path[PATH_MAX];
  std::snprintf(path, sizeof path, "%.*s%s", folder_length, shim.dli_fname, kEngineFile);
  void* engine = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  const void* entry = engine != nullptr ? dlsym(engine, kEngineSymbol) : nullptr;
  dlerror();
  return entry != nullptr ? static_cast<const EngineEntry*>(entry) : &kNoEngine;
}

// Threads that race here load the same library.
const EngineEntry& engine() {
  const EngineEntry* entry = loaded_engine.load(std::memory_order_acquire);
  if (entry == nullptr) loaded_engine.store(entry = load_engine(), std::memory_order_release);
  return *entry;
}

// `invoke(function, memory_spaces, file_spaces)` calls the real function of this name.
template <class Invoke>
int intercept(const void* site, const char* name, Call call, const Invoke& invoke) {
  const bool complete = call.count > 0 && call.datasets != nullptr && call.memory_types != nullptr &&
                        call.memory_spaces != nullptr && call.file_spaces != nullptr &&
                        call.buffers != nullptr;
  const Target target = find_hdf5(site, name, complete ? call.datasets[0] : -1);
  if (target.function == nullptr) return -1;
  const auto bound = [&](const Id* memory, const Id* file) { return invoke(target.function, memory, file); };
  call.library = target.library;
  call.context = &bound;
  call.forward = [](const Call& self, const Id* memory, const Id* file) {
    return (*static_cast<decltype(&bound)>(self.context))(memory, file);
  };
  return complete && target.library != nullptr ? engine().read(call) : pass_through(call);
}

[[noreturn]] void leave(int status) {
  if (const EngineEntry* entry = loaded_engine.load(std::memory_order_acquire)) entry->before_exit();
  if (next_exit != nullptr) next_exit(status);
  for (;;) syscall(SYS_exit_group, status);
}

// Looked up early, because dlsym is not safe where _exit is called: in signal handlers and after vfork.
__attribute__((constructor)) void find_next_exit() {
  next_exit = reinterpret_cast<void (*)(int)>(dlsym(RTLD_NEXT, "_exit"));
}

}  // namespace

SDS_EXPORT int H5Dread(Id dataset, Id type, Id memory_space, Id file_space, Id transfer, void* buffer) {
  const Call call{nullptr,  1,       &dataset, &type,   &memory_space, &file_space,
                  transfer, &buffer, false,    nullptr, nullptr};
  return intercept(
      __builtin_return_address(0), "H5Dread", call, [&](void* real, const Id* memory, const Id* file) {
        return reinterpret_cast<decltype(&H5Dread)>(real)(dataset, type, *memory, *file, transfer, buffer);
      });
}

SDS_EXPORT int H5Dread_async(const char* source_file, const char* function, unsigned line, Id dataset,
                             Id type, Id memory_space, Id file_space, Id transfer, void* buffer,
                             Id event_set) {
  const Call call{nullptr,  1,       &dataset,       &type,   &memory_space, &file_space,
                  transfer, &buffer, event_set != 0, nullptr, nullptr};
  return intercept(
      __builtin_return_address(0), "H5Dread_async", call, [&](void* real, const Id* memory, const Id* file) {
        return reinterpret_cast<decltype(&H5Dread_async)>(real)(source_file, function, line, dataset, type,
                                                                *memory, *file, transfer, buffer, event_set);
      });
}

SDS_EXPORT int H5Dread_multi(size_t count, const Id* datasets, const Id* types, const Id* memory_spaces,
                             const Id* file_spaces, Id transfer, void* const* buffers) {
  const Call call{nullptr,  count,   datasets, types,   memory_spaces, file_spaces,
                  transfer, buffers, false,    nullptr, nullptr};
  return intercept(__builtin_return_address(0), "H5Dread_multi", call,
                   [&](void* real, const Id* memory, const Id* file) {
                     return reinterpret_cast<decltype(&H5Dread_multi)>(real)(count, datasets, types, memory,
                                                                             file, transfer, buffers);
                   });
}

SDS_EXPORT int H5Dread_multi_async(const char* source_file, const char* function, unsigned line, size_t count,
                                   const Id* datasets, const Id* types, const Id* memory_spaces,
                                   const Id* file_spaces, Id transfer, void* const* buffers, Id event_set) {
  const Call call{nullptr,  count,   datasets,       types,   memory_spaces, file_spaces,
                  transfer, buffers, event_set != 0, nullptr, nullptr};
  return intercept(__builtin_return_address(0), "H5Dread_multi_async", call,
                   [&](void* real, const Id* memory, const Id* file) {
                     return reinterpret_cast<decltype(&H5Dread_multi_async)>(real)(
                         source_file, function, line, count, datasets, types, memory, file, transfer, buffers,
                         event_set);
                   });
}

// Workers of multiprocessing leave this way, which runs no destructor.
SDS_EXPORT void _exit(int status) { leave(status); }           // NOLINT(bugprone-reserved-identifier)
SDS_EXPORT void _Exit(int status) noexcept { leave(status); }  // NOLINT(bugprone-reserved-identifier)

}  // namespace sds
