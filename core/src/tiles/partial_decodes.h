#pragma once

#include <map>

#include "core/src/tiles/tile_cache.h"

namespace sds {

// Remembers what has been spent on decoding parts of each tile. A part serves one read fastest, but once
// parts have cost as much as the whole, the tile is better off in the cache. For one thread.
class PartialDecodes {
 public:
  void begin_read() { ++reads_; }

  void add(const TileCache::Key& key, double share) {
    if (tiles_.size() == kMostTiles) tiles_.clear();
    Spent& spent = tiles_[{key.store, key.tile}];
    spent = {spent.share + std::max(share, kLeastShare), reads_};
  }

  // Sooner for a tile that a loop is working on.
  bool is_due_whole(const TileCache::Key& key) const {
    const auto found = tiles_.find({key.store, key.tile});
    if (found == tiles_.end()) return false;
    return found->second.share >= (reads_ - found->second.last_read <= kRecentReads ? 0.25 : 1);
  }

 private:
  static constexpr size_t kMostTiles = 1 << 14;
  static constexpr uint64_t kRecentReads = 2;
  static constexpr double kLeastShare = 1.0 / 16;  // all its stored bytes are read each time

  struct Spent {
    double share;
    uint64_t last_read;
  };

  uint64_t reads_ = 0;
  std::map<std::pair<uint64_t, uint64_t>, Spent> tiles_;
};

}  // namespace sds
