// All that the shim, the auditor and the engine share. They are always installed together.
#pragma once

#include <cstddef>
#include <cstdint>

namespace sds {

using Id = int64_t;  // hid_t. The 32-bit identifiers of HDF5 1.8 pass through it unharmed.

// An intercepted H5Dread or one of its variants. The arrays have `count` entries.
struct Call {
  void*
      library;  // dlopen's handle of the caller's HDF5, the only one in which the identifiers mean something
  size_t count;
  const Id* datasets;
  const Id* memory_types;
  const Id* memory_spaces;
  const Id* file_spaces;
  Id transfer;
  void* const* buffers;
  bool queued;  // an event set was given
  // Makes the real call, with these selections in place of the caller's.
  int (*forward)(const Call& call, const Id* memory_spaces, const Id* file_spaces);
  const void* context;  // for `forward`
};

struct EngineEntry {
  int (*read)(const Call& call);
  void (*before_write)(void* library, size_t count, const Id* datasets);
  void (*before_exit)();  // safe in a signal handler and after vfork

  // The shim passes the reads of a streak on by itself, as even the calls into the engine would show.
  struct Streak* streaks;  // null if there is no engine
  bool (*selects)(void* library, Id space, uint64_t elements);
  void (*trace_slow_read)(const Call& call, double seconds);  // which has just ended a streak
};

// An identifier has its serial number in the last bits.
inline uint64_t streak_key(const void* library, Id dataset) {
  return dataset + (reinterpret_cast<uintptr_t>(library) << 16);
}

constexpr const char* kEngineFile = "libsds_engine.so";
constexpr const char* kEngineSymbol = "sds_engine_entry";

// The shim's answer to the auditor: what to call in place of this function of some HDF5, or null.
using FindStandIn = void* (*)(const char* name, void* function);
constexpr const char* kStandInSymbol = "sds_find_stand_in";

}  // namespace sds
