// The elements that one read asks for, in the order in which HDF5 delivers them.
#pragma once

#include <optional>
#include <vector>

#include "core/src/geometry/layout.h"

namespace sds {

// `length` indices along one axis: `block` in every `stride`, from `start`, less the first `skip`.
struct Range {
  uint64_t start;
  uint64_t length;
  uint64_t stride;
  uint64_t block;
  uint64_t skip;

  static Range dense(uint64_t start, uint64_t length) { return {start, length, 1, 1, 0}; }
  static Range hyperslab(uint64_t start, uint64_t stride, uint64_t count, uint64_t block) {
    if (count == 1 || stride == block) return dense(start, count * block);
    return {start, count * block, stride, block, 0};
  }

  uint64_t at(uint64_t ordinal) const {
    ordinal += skip;
    return start + (block == 1 ? ordinal * stride : ordinal / block * stride + ordinal % block);
  }
  uint64_t span() const { return at(length - 1) - at(0) + 1; }
  // How many of the selected indices are smaller than `index`.
  uint64_t count_below(uint64_t index) const;
  Range slice(uint64_t first, uint64_t count) const { return {start, count, stride, block, skip + first}; }
  bool operator==(const Range&) const = default;
};

using Slab = PerAxis<Range>;

inline Slab slab_of(const Box& box) {
  Slab slab;
  for (size_t a = 0; a < box.size.size(); ++a) slab.push_back(Range::dense(box.start[a], box.size[a]));
  return slab;
}

class Selection {
 public:
  enum class Kind { kSlab, kBlocks, kPoints };

  // A slab, and where its elements go in the packed result. Both are counted in elements.
  struct Piece {
    Slab slab;
    uint64_t offset = 0;
    Dims strides;
  };

  Selection() {}  // nothing selected
  explicit Selection(const Slab& slab);
  // `coordinates` holds the points one after the other. They may repeat.
  static Selection points(size_t rank, std::vector<uint64_t> coordinates);
  // `corners` holds each block's first and last point. The blocks must come as HDF5 lists them: sorted, and
  // on the first axis where two differ, apart. Otherwise there is no result.
  static std::optional<Selection> blocks(size_t rank, std::vector<uint64_t> corners);

  Kind kind() const { return kind_; }
  uint64_t elements() const { return elements_; }
  const Box& bounds() const { return bounds_; }
  size_t pieces() const;
  Piece piece(size_t index) const;
  // The slab itself, or the mean shape of the blocks or points, placed at the corner of the bounds.
  const Slab& typical_piece() const { return slab_; }
  const uint64_t* point(size_t index) const { return &coordinates_[index * slab_.size()]; }

  // The next at most `limit` elements from `first` on, which must be where the part before ended. A list of
  // blocks is not split.
  Selection part(uint64_t first, uint64_t limit) const;
  // The same elements in a larger array, where these begin at `first` on the first axis, which may be a new
  // one.
  Selection placed(uint64_t first, bool new_axis) const;
  // The same with `length` indices on the first axis, of which all its pieces have to take the same run.
  Selection stretched(uint64_t length) const;

 private:
  void summarize(size_t rank, size_t points_per_piece);
  std::optional<uint64_t> place_blocks(size_t first, size_t last, size_t axis, uint64_t offset);

  Kind kind_ = Kind::kSlab;
  uint64_t elements_ = 0;
  Box bounds_;
  Slab slab_;
  std::vector<uint64_t> coordinates_;
  std::vector<uint64_t> placements_;  // of each block: the strides, then the offset
};

}  // namespace sds
