#pragma once

#include "core/src/tiles/tile_cache.h"
#include "core/src/tiles/tile_store.h"

namespace sds {

// Fetches and decodes tiles while the program works. Its threads end soon after they have run out of tiles,
// and the child of a fork starts with none. What fails here is left to the read that needs it. Thread-safe.
class Prefetcher {
 public:
  // The store has to own all that it uses, and allow threads to locate at once. Tiles that no read has taken
  // are forgotten once there are more than `most_bytes`.
  void add(const std::shared_ptr<TileStore>& store, std::span<const uint64_t> tiles, uint64_t most_bytes);
  // Null if the caller has to fetch the tile. While another thread is at work on it, this one takes on
  // others.
  TileCache::Data take(const TileCache::Key& key);

 private:
  class Queue;

  std::shared_ptr<Queue> queue_;
  std::atomic<bool> used_ = false;
};

}  // namespace sds
