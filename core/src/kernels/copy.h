// Copies between arrays of any rank and strides, by the fastest kernel that fits.
#pragma once

#include "core/src/geometry/per_axis.h"

namespace sds {

// One loop of a copy. Strides are in bytes.
struct CopyAxis {
  uint64_t count;
  uint64_t from_stride;
  uint64_t to_stride;
};

using CopyAxes = PerAxis<CopyAxis, 2 * kMaxRank>;  // a blocked range makes two loops

// The two sides must not overlap. The axes may come in any order.
void copy_strided(const std::byte* from, std::byte* to, const CopyAxes& axes, uint64_t element_bytes);

}  // namespace sds
