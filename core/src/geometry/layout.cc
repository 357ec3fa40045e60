#include "core/src/geometry/layout.h"

#include "core/src/geometry/hilbert.h"

#include <tuple>

namespace sds {

bool Box::contains(const Box& other) const {
  for (size_t axis = 0; axis < start.size(); ++axis) {
    if (other.start[axis] < start[axis] || other.end(axis) > end(axis)) return false;
  }
  return true;
}

bool Box::overlaps(const Box& other) const {
  for (size_t axis = 0; axis < start.size(); ++axis) {
    if (other.start[axis] >= end(axis) || start[axis] >= other.end(axis)) return false;
  }
  return true;
}

Box Box::intersection(const Box& other) const {
  Box result = *this;
  for (size_t a = 0; a < size.size(); ++a) {
    result.start[a] = std::max(start[a], other.start[a]);
    result.size[a] = std::min(end(a), other.end(a)) - result.start[a];
  }
  return result;
}

Box Box::hull(const Box& other) const {
  Box result = *this;
  for (size_t a = 0; a < size.size(); ++a) {
    result.start[a] = std::min(start[a], other.start[a]);
    result.size[a] = std::max(end(a), other.end(a)) - result.start[a];
  }
  return result;
}

std::vector<Box> Box::without(const Box& other) const {
  if (!overlaps(other)) return {*this};
  const Box common = intersection(other);
  std::vector<Box> parts;
  Box rest = *this;
  for (size_t a = 0; a < size.size(); ++a) {
    for (const auto& [low, high] : {std::pair(start[a], common.start[a]), std::pair(common.end(a), end(a))}) {
      std::tie(rest.start[a], rest.size[a]) = std::pair(low, high - low);
      if (low < high) parts.push_back(rest);
    }
    std::tie(rest.start[a], rest.size[a]) = std::pair(common.start[a], common.size[a]);
  }
  return parts;
}

Dims source_order(size_t rank) {
  Dims order;
  for (size_t axis = 0; axis < rank; ++axis) order.push_back(axis);
  return order;
}

Dims packed_strides(const Dims& size, const Dims& order, uint64_t element_bytes) {
  Dims strides(size.size(), 0);
  for (size_t i = order.size(); i-- > 0;) {
    strides[order[i]] = element_bytes;
    element_bytes *= size[order[i]];
  }
  return strides;
}

bool advance(Dims& position, const Box& box, const Dims& order) {
  for (size_t i = order.size(); i-- > 0;) {
    const size_t axis = order[i];
    if (++position[axis] < box.end(axis)) return true;
    position[axis] = box.start[axis];
  }
  return false;
}

TileGrid::TileGrid(const Layout& layout, uint64_t element_bytes)
    : layout_(layout), element_bytes_(element_bytes) {
  for (size_t axis = 0; axis < layout.tile.size(); ++axis) {
    counts_.push_back(ceil_div(layout.region.size[axis], layout.tile[axis]));
  }
  number_strides_ = packed_strides(counts_, layout.order, 1);
}

uint64_t TileGrid::number(const Dims& position) const {
  uint64_t result = 0;
  for (size_t axis = 0; axis < position.size(); ++axis) result += position[axis] * number_strides_[axis];
  return result;
}

Box TileGrid::box(uint64_t number) const {
  Box result = layout_.region;
  for (uint64_t axis : layout_.order) {
    const uint64_t skipped = number / number_strides_[axis] * layout_.tile[axis];
    number %= number_strides_[axis];
    result.start[axis] += skipped;
    result.size[axis] = std::min(layout_.tile[axis], result.size[axis] - skipped);
  }
  return result;
}

uint64_t TileGrid::bytes_before(const Box& tile) const {
  uint64_t before = 0;
  uint64_t slower = element_bytes_;
  for (uint64_t axis : layout_.order) {
    before = before * layout_.region.size[axis] + slower * (tile.start[axis] - layout_.region.start[axis]);
    slower *= tile.size[axis];
  }
  return before;
}

Box TileGrid::cover(const Box& box) const {
  Box result;
  for (size_t axis = 0; axis < counts_.size(); ++axis) {
    result.start.push_back(locate(axis, box.start[axis]));
    result.size.push_back(locate(axis, box.end(axis) - 1) - result.start[axis] + 1);
  }
  return result;
}

uint64_t TileGrid::storage_key(const Dims& position) const {
  if (layout_.tile_order == pb::TileOrder::ROW_MAJOR) return number(position);
  Dims point;
  uint64_t side = 1;
  for (uint64_t axis : layout_.order) {
    if (counts_[axis] > 1) point.push_back(position[axis]);
    side = std::max(side, counts_[axis]);
  }
  return hilbert_key(point, side);
}

}  // namespace sds
