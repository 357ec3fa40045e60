#include "core/src/cost/pattern.h"

#include <bit>

namespace sds {
namespace {

// Keeps the three leading bits.
uint64_t bucket(uint64_t value) {
  const int dropped = std::max(0, static_cast<int>(std::bit_width(value)) - 3);
  return value >> dropped << dropped;
}

uint64_t mix(uint64_t hash, uint64_t value) {
  return std::rotl((hash ^ bucket(value)) * 0x9e3779b97f4a7c15, 29);
}

}  // namespace

Box Pattern::bounds() const {
  Box box;
  for (const Axis& axis : axes) {
    box.start.push_back(axis.low);
    box.size.push_back(axis.high - axis.low);
  }
  return box;
}

uint64_t pattern_key(const Slab& piece, uint64_t pieces) {
  uint64_t key = mix(0, pieces);
  for (const Range& range : piece) key = mix(mix(mix(key, range.length), range.stride), range.block);
  return key;
}

}  // namespace sds
