#pragma once

#include "core/src/selection.h"
#include "core/src/tile_cache.h"
#include "core/src/tile_loader.h"

namespace sds {

// Reads selections from any number of replicas, through one tile cache. For one thread at a time.
class ReplicaReader {
 public:
  void set_cache_limit(uint64_t bytes) { cache_.set_limit(bytes); }

  // Packs the selected elements into `to`. The replica's region must hold the selection. On Damaged or
  // std::system_error a part of `to` may have been written.
  void read(const Replica& replica, const Selection& selection, std::byte* to);

  // For timing: takes the cost of opening out of the first read.
  void prepare(const Replica& replica) { loader_.prepare(replica); }

  // Tiles fetched from storage so far.
  uint64_t tiles_loaded() const { return tiles_loaded_; }

 private:
  // One piece of the selection needs one tile.
  struct Visit {
    uint64_t tile;
    uint64_t piece;
  };
  class Extractor;

  void add_visits(const TileGrid& grid, const Slab& slab, uint64_t piece, Extractor& extractor);
  void serve_visits(Extractor& extractor);
  void load_missing(Extractor& extractor);

  TileCache cache_;
  TileLoader loader_;
  uint64_t tiles_loaded_ = 0;
  std::vector<Visit> visits_;
  std::vector<uint64_t> missing_;
  std::vector<std::span<const Visit>> missing_visits_;
};

}  // namespace sds
