// Turns netCDF-3's big-endian values into those of a type in memory.
#pragma once

#include <cstddef>
#include <string_view>

namespace sds::netcdf {

// Types are numbered as nc_type has them.
constexpr int kTextType = 2;
constexpr int kLastType = 11;

// NumPy's description of the stored values. Empty if it is no type of netCDF-3.
std::string_view dtype_of(int type);
size_t bytes_of(int type);
// Otherwise libnetcdf fails.
bool is_convertible(int stored_type, int memory_type);

// Returns false if a value is out of range, whose place is then as it was. What libnetcdf leaves there
// depends on its version and build. If the types are the same, so may the two places be.
bool convert(int stored_type, const std::byte* from, int memory_type, std::byte* to, size_t count);

}  // namespace sds::netcdf
