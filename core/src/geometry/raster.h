#pragma once

#include <vector>

#include "core/src/geometry/layout.h"

namespace sds {

// Notices when reads take the tiles of a grid in the order of their numbers, as nested loops do.
class Raster {
 public:
  // `bounds` are those of the next read. It adds the tiles that come next, each once, up to `most` ahead.
  void follow(const TileGrid& grid, const Box& bounds, uint64_t most, std::vector<uint64_t>& tiles) {
    const Box cover = grid.cover(bounds);
    const uint64_t first = grid.number(cover.start);
    const uint64_t count = product(cover.size);
    if (first + count == end_) return;
    if (first != end_) *this = {};
    end_ = first + count;
    const uint64_t ahead = std::min(most, ++reads_ > kChanceReads ? 3 * (reads_ - kChanceReads) * count : 0);
    named_end_ = std::max(named_end_, end_);
    if (2 * (named_end_ - end_) > ahead) return;
    while (named_end_ < std::min(end_ + ahead, product(grid.counts()))) tiles.push_back(named_end_++);
  }

 private:
  static constexpr uint64_t kChanceReads = 3;

  uint64_t end_ = 0;
  uint64_t named_end_ = 0;
  uint64_t reads_ = 0;
};

}  // namespace sds
