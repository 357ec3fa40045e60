// A tail call to H5Dread returns to the caller's caller, so its return address does not tell which HDF5 is
// meant. Each library's imports are therefore bound, as it is loaded, to functions that stand for it alone.
#pragma once

#include <cstddef>

#include "client/shim/loaded_library.h"

namespace sds {

constexpr size_t kMaxImporters = 48;  // later ones are told by their return addresses

// An address in each library that has been given a number.
inline constinit const void* importers[kMaxImporters] = {};

struct Intercepted {
  const char* name;
  void* (*for_importer)(size_t number);
};

// The library is relocated and has not run yet. The loader's lock is held.
void bind_imports(const LoadedLibrary& library, const Intercepted* functions, size_t count);

}  // namespace sds
