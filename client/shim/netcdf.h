// Every form of nc_get_var, from any language and however it is bound, ends in the dispatch table of the
// file's format. So the shim takes over netCDF-3's table in each libnetcdf, and no function by its name.
// Calls for other formats never come here.
#pragma once

#include "client/shim/loaded_library.h"

namespace sds {

// Does nothing unless it is a libnetcdf whose table is of a known version. The library is relocated and has
// not run yet, and the loader's lock is held.
void intercept_netcdf3(const LoadedLibrary& library);

}  // namespace sds
