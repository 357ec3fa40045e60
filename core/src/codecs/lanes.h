// A tile as unsigned integers, and the reversible steps that make them easier to compress.
#pragma once

#include <optional>

#include "core/src/codecs/encoding.h"
#include "core/src/geometry/per_axis.h"

namespace sds {

// An element is one or more lanes of the largest of 1, 2, 4 and 8 bytes that divides it.
struct Lanes {
  Lanes(const Dims& size, const Dims& order, uint64_t element_bytes);

  uint64_t bytes() const { return count * width; }

  Dims extents;  // in elements, slowest first
  uint64_t width;
  uint64_t count;
};

// Both work in place.
void predict_lanes(const Predictor& predictor, const Lanes& lanes, std::byte* data);
void restore_lanes(const Predictor& predictor, const Lanes& lanes, std::byte* data);

// The value that all lanes have, if there is one.
std::optional<uint64_t> constant_lane(const Lanes& lanes, const std::byte* data);
void fill_lanes(uint64_t value, const Lanes& lanes, std::byte* data);

}  // namespace sds
