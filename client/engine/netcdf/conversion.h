// Turns netCDF-3's big-endian values into those of a type in memory. Types are numbered as nc_type has them.
#pragma once

#include <cstddef>
#include <string_view>

namespace sds::netcdf {

// NumPy's description of the stored values. Empty if it is no type of netCDF-3.
std::string_view dtype_of(int type);
size_t bytes_of(int type);
// Otherwise libnetcdf fails.
bool is_convertible(int stored_type, int memory_type);

// Whether no value is out of range, and the stored ones may lie at the end of the result.
bool converts_in_place(int stored_type, int memory_type);
// Returns false if a value is out of range, whose place is then as it was. What libnetcdf leaves there
// depends on its version and build.
bool convert(int stored_type, const std::byte* from, int memory_type, std::byte* to, size_t count);

}  // namespace sds::netcdf
