// Finds the HDF5 that a call would have gone to without the shim. A process may hold several, loaded locally,
// so RTLD_NEXT is not enough. Thread-safe, and takes no lock of its own.
#pragma once

#include "client/shim/call.h"

namespace sds {

struct Target {
  void* library;
  void* function;  // null if there is none
};

// `site` is an address in the caller, and `name` a string literal. `dataset` is used only where the site
// belongs to no user of HDF5.
Target find_hdf5(const void* site, const char* name, Id dataset);

// The handle of the library that defines it.
void* library_of(const void* function);

}  // namespace sds
