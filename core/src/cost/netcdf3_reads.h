// How libnetcdf reads a netCDF-3 variable: block by block, each when the last has come, and value by value if
// there is a stride.
#pragma once

#include <numeric>

#include "core/src/cost/coverage.h"

namespace sds {

constexpr double kNetcdf3BlockBytes = 8 << 10;
constexpr uint64_t kManyStridedValues = 32;  // for which it takes longer than SDS does to begin

inline bool has_stride(const Slab& slab) {
  return std::any_of(slab.begin(), slab.end(), [](const Range& range) { return range.stride > 1; });
}

// The selected bytes, as they lie in the file. Each record has a piece of every variable that has records.
inline Runs netcdf3_runs(const Dataset& variable, const Access& access) {
  if (variable.chunk.empty()) return element_runs(access, variable.shape, variable.element_bytes);
  Access first = access;
  const Range& records = access.piece[0];
  first.piece[0] = Range::dense(0, 1);
  Runs runs = element_runs(first, variable.chunk, variable.element_bytes);
  runs.offset += records.at(0) * variable.chunk_stride;
  runs.grain = std::gcd(runs.grain, access.alignment[0] * variable.chunk_stride);
  runs.repeat(std::min(records.block, records.length), variable.chunk_stride);
  runs.repeat(ceil_div(records.length, records.block), 1.0 * records.stride * variable.chunk_stride);
  runs.join(1);
  return runs;
}

// The stretches that libnetcdf reads for them.
inline Runs netcdf3_blocks(Runs wanted) {
  wanted.join(kNetcdf3BlockBytes);
  wanted.bytes += kNetcdf3BlockBytes;  // on average, by both ends
  return wanted;
}

// The work of taking the values out of those, counted in runs of HDF5's.
inline double netcdf3_copies(const Access& access, const Runs& wanted) {
  constexpr double kRunsPerValue = 8;  // as it checks all the arguments again
  if (!has_stride(access.piece)) return wanted.count();
  double values = 1;
  for (const Range& range : access.piece) values *= range.length;
  return kRunsPerValue * values;
}

// Whether SDS reads this faster, even from the page cache.
inline bool is_faster_than_libnetcdf(const Dataset& variable, const Selection& selection) {
  constexpr double kLongBytes = 96 << 10;
  if (selection.elements() < kManyStridedValues) return false;
  return has_stride(selection.typical_piece()) ||
         netcdf3_blocks(netcdf3_runs(variable, Access::of(selection))).bytes >= kLongBytes;
}

// Whether it does if storage has to be waited for, since it asks for all the stretches at once.
inline bool gains_from_batching(const Dataset& variable, const Selection& selection) {
  constexpr uint64_t kManyRequests = 4;
  return selection.elements() >= kManyRequests &&
         netcdf3_blocks(netcdf3_runs(variable, Access::of(selection))).count() >= kManyRequests;
}

}  // namespace sds
