// Hands a call to the engine, with the means to make the real one. The engine is loaded, locally, at the
// first.
#pragma once

#include <utility>

#include "client/shim/call.h"
#include "client/shim/find_hdf5.h"
#include "core/src/tracing/streak.h"

#define SDS_EXPORT extern "C" __attribute__((visibility("default")))

namespace sds {

// Loads the engine. Null if it cannot.
const void* engine_symbol(const char* name);
const EngineEntry& engine();
// Null until it has been needed.
inline constinit std::atomic<const EngineEntry*> loaded_engine = nullptr;

// Whether this thread is in a read that the engine has seen. A tool that is preloaded after the shim may
// come back through a stand-in.
inline thread_local bool is_reading __attribute__((tls_model("initial-exec"))) = false;

inline int pass_through(const Call& call) { return call.forward(call, call.memory_spaces, call.file_spaces); }

inline bool is_complete(const Call& call) {
  return call.count > 0 && call.datasets != nullptr && call.memory_types != nullptr &&
         call.memory_spaces != nullptr && call.file_spaces != nullptr && call.buffers != nullptr;
}

// `invoke(function, memory_spaces, file_spaces)` calls the real function.
template <class Invoke>
[[gnu::noinline]] int read_from(const Target& target, Call call, const Invoke& invoke) {
  if (target.function == nullptr) return -1;
  const auto bound = [&](const Id* memory, const Id* file) { return invoke(target.function, memory, file); };
  call.library = target.library;
  call.context = &bound;
  call.forward = [](const Call& self, const Id* memory, const Id* file) {
    return (*static_cast<decltype(&bound)>(self.context))(memory, file);
  };
  if (!is_complete(call) || target.library == nullptr) return pass_through(call);
  const bool was_reading = std::exchange(is_reading, true);
  const int status = engine().read(call);
  is_reading = was_reading;
  return status;
}

// Null unless the read may be counted as one more of it.
inline Streak* streak_for(void* library, Id dataset, Id file_space) {
  const EngineEntry* entry = loaded_engine.load(std::memory_order_acquire);
  if (entry == nullptr || entry->streaks == nullptr) return nullptr;
  const uint64_t key = streak_key(library, dataset);
  Streak& streak = entry->streaks[key % kStreaks];
  const bool goes_on = streak.key == key && streak.reads < streak.allowed &&
                       streak.tick == Streak::coarse_now() &&
                       (streak.elements == 0 || entry->selects(library, file_space, streak.elements));
  return goes_on ? &streak : nullptr;
}

[[gnu::always_inline]] inline int read_one(const Target& target, Id dataset, Id type, Id memory_space,
                                           Id file_space, Id transfer, void* buffer) {
  constexpr double kSurelySlowSeconds = 0.011;  // more than one tick of the coarse clock
  const auto invoke = [&](void* real, const Id* memory, const Id* file) {
    return reinterpret_cast<int (*)(Id, Id, Id, Id, Id, void*)>(real)(dataset, type, *memory, *file, transfer,
                                                                      buffer);
  };
  const auto call = [&] {
    return Call{target.library, 1, &dataset, &type, &memory_space, &file_space, transfer, &buffer};
  };
  Streak* streak = streak_for(target.library, dataset, file_space);
  if (streak == nullptr) return read_from(target, call(), invoke);
  const double began = streak->tick;
  const bool was_reading = std::exchange(is_reading, true);
  const int status = invoke(target.function, &memory_space, &file_space);
  is_reading = was_reading;
  const double seconds = Streak::coarse_now() - began;
  status < 0 || seconds < kSurelySlowSeconds ? void(++streak->reads)
                                             : engine().trace_slow_read(call(), seconds);
  return status;
}

template <class... Arguments>
int write_to(const Target& target, size_t count, const Id* datasets, Arguments... arguments) {
  if (target.function == nullptr) return -1;
  if (target.library != nullptr && datasets != nullptr)
    engine().before_write(target.library, count, datasets);
  return reinterpret_cast<int (*)(Arguments...)>(target.function)(arguments...);
}

}  // namespace sds
