#pragma once

#include "core/src/geometry/per_axis.h"

namespace sds {

// How far along the Hilbert curve `point` lies, in the smallest power-of-two cube with at least `side` cells
// a side (Skilling's orientation). Of a key longer than 64 bits, the leading 64 are returned.
uint64_t hilbert_key(Dims point, uint64_t side);

}  // namespace sds
