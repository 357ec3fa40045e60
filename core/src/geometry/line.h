#pragma once

#include <unordered_map>
#include <vector>

#include "core/src/geometry/layout.h"

namespace sds {

// Notices when reads fall on one line through a grid of tiles, in whatever order, as dask's tasks do. It
// names the nearest tiles of that line which no read has had, each once.
class Line {
 public:
  // `bounds` are those of the next read. Up to `most` tiles may be ahead of it. `last_reads` is
  // how long the program's last line has been, which is a guess for this one.
  std::vector<uint64_t> follow(const TileGrid& grid, const Box& bounds, uint64_t most, uint64_t& last_reads);
  uint64_t tiles_read() const { return tiles_read_; }

 private:
  // False if it leaves the line.
  bool move_to(const Box& cover);
  void note_read(const Box& cover);

  Box last_;  // in tiles
  size_t axis_ = 0;
  uint64_t step_ = 0;  // that divides all moves; 0 before the first
  bool has_risen_ = false;
  bool has_fallen_ = false;
  uint64_t reads_ = 0;
  uint64_t expected_reads_ = 0;
  uint64_t tiles_read_ = 0;
  std::unordered_map<uint64_t, bool> is_read_;  // by the place on the axis; false if it was only named
  uint64_t unread_ = 0;
};

}  // namespace sds
