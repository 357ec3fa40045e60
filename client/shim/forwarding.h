// Hands a call to the engine, with the means to make the real one. The engine is loaded, locally, at the
// first.
#pragma once

#include "client/shim/call.h"
#include "client/shim/find_hdf5.h"

#define SDS_EXPORT extern "C" __attribute__((visibility("default")))

namespace sds {

const EngineEntry& engine();
// Null if it has not been needed.
const EngineEntry* engine_if_loaded();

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
int read_from(const Target& target, Call call, const Invoke& invoke) {
  if (target.function == nullptr) return -1;
  const auto bound = [&](const Id* memory, const Id* file) { return invoke(target.function, memory, file); };
  call.library = target.library;
  call.context = &bound;
  call.forward = [](const Call& self, const Id* memory, const Id* file) {
    return (*static_cast<decltype(&bound)>(self.context))(memory, file);
  };
  if (!is_complete(call) || target.library == nullptr) return pass_through(call);
  const bool was_reading = is_reading;
  is_reading = true;
  const int status = engine().read(call);
  is_reading = was_reading;
  return status;
}

inline int read_one(const Target& target, Id dataset, Id type, Id memory_space, Id file_space, Id transfer,
                    void* buffer) {
  const Call call{nullptr,  1,       &dataset, &type,   &memory_space, &file_space,
                  transfer, &buffer, false,    nullptr, nullptr};
  return read_from(target, call, [&](void* real, const Id* memory, const Id* file) {
    return reinterpret_cast<int (*)(Id, Id, Id, Id, Id, void*)>(real)(dataset, type, *memory, *file, transfer,
                                                                      buffer);
  });
}

template <class... Arguments>
int write_to(const Target& target, size_t count, const Id* datasets, Arguments... arguments) {
  if (target.function == nullptr) return -1;
  if (target.library != nullptr && datasets != nullptr)
    engine().before_write(target.library, count, datasets);
  return reinterpret_cast<int (*)(Arguments...)>(target.function)(arguments...);
}

}  // namespace sds
