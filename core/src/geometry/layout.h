// The geometry of a replica. Every Dims is indexed by source axis, whatever the layout's axis order.
#pragma once

#include "core/src/geometry/per_axis.h"
#include "proto/messages.h"

namespace sds {

constexpr uint64_t kMaxTileBytes = uint64_t{1} << 30;

struct Box : pb::Box<Dims> {
  uint64_t end(size_t axis) const { return start[axis] + size[axis]; }
  bool contains(const Box& other) const;
  bool overlaps(const Box& other) const;
  // They have to overlap.
  Box intersection(const Box& other) const;
  Box hull(const Box& other) const;
  // What is left of it, in boxes that do not overlap.
  std::vector<Box> without(const Box& other) const;
  bool operator==(const Box& other) const { return start == other.start && size == other.size; }
};

struct Layout : pb::Layout<Dims, Box> {
  static constexpr bool kRefusesUnknownFields = true;

  bool is_sorted() const { return !sort_by.empty(); }
  // Whether a tile's place in the subfiles follows from its number, without the index.
  bool has_predictable_places() const {
    return tile_order == pb::TileOrder::ROW_MAJOR && !split_fields && codec == pb::Codec::NONE;
  }
};

Dims source_order(size_t rank);

// Byte strides of a packed array that is stored in `order`.
Dims packed_strides(const Dims& size, const Dims& order, uint64_t element_bytes);

// Steps `position` through `box` with the last axis of `order` fastest. False once it has wrapped around.
bool advance(Dims& position, const Box& box, const Dims& order);

// Cuts a layout's region into tiles, clipped at the far edges and numbered row-major in the axis order.
// The tile order decides only where a tile is stored, not its number.
class TileGrid {
 public:
  TileGrid(const Layout& layout, uint64_t element_bytes);

  const Layout& layout() const { return layout_; }
  uint64_t element_bytes() const { return element_bytes_; }
  const Dims& counts() const { return counts_; }
  uint64_t tile_count() const { return product(counts_); }

  // The grid coordinate of the tiles that hold `index` of `axis`.
  uint64_t locate(size_t axis, uint64_t index) const {
    return (index - layout_.region.start[axis]) / layout_.tile[axis];
  }
  // What one step along `axis` adds to a tile's number.
  uint64_t number_stride(size_t axis) const { return number_strides_[axis]; }
  uint64_t number(const Dims& position) const;
  Box box(uint64_t number) const;
  // The bytes of all tiles with a smaller number than the one with this box.
  uint64_t bytes_before(const Box& tile) const;
  // The grid coordinates of all tiles that `box` overlaps.
  Box cover(const Box& box) const;
  // Tiles are stored in ascending order of this key.
  uint64_t storage_key(const Dims& position) const;

 private:
  Layout layout_;
  uint64_t element_bytes_;
  Dims counts_;
  Dims number_strides_;
};

}  // namespace sds
