#pragma once

#include <vector>

#include "core/src/geometry/layout.h"

namespace sds {

// Notices when reads step through a grid of tiles, and tells which tiles come next. The longer they have kept
// their step, the further it goes ahead. It names each tile once.
class Stepper {
 public:
  // `bounds` are those of the next read. Up to `most` tiles may be ahead of it.
  std::vector<uint64_t> follow(const TileGrid& grid, const Box& bounds, uint64_t most);

 private:
  Box last_;  // in tiles
  size_t axis_ = 0;
  int64_t step_ = 0;
  uint64_t streak_ = 0;
  uint64_t ahead_ = 0;  // how many steps have been named
};

}  // namespace sds
