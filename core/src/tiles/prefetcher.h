#pragma once

#include "core/src/tiles/shared_chunks.h"
#include "core/src/tiles/tile_store.h"

namespace sds {

// Decodes tiles while the program works. Its threads do no I/O: the caller's storage is valid only during
// a read, and closing a file of their own would drop the program's locks. They end soon after they have run
// out of tiles, and the child of a fork starts with none. What fails here is left to the read that needs it.
// Thread-safe.
class Prefetcher {
 public:
  // Asks storage for the tiles. Those that no read has taken are forgotten once there are more than
  // `most_bytes`.
  // With `shared`, it leaves those to other processes that they have taken on. Reads take that share of each.
  void request(TileStore& store, std::span<const uint64_t> tiles, uint64_t most_bytes,
               const std::shared_ptr<SharedChunks>& shared, double taken_share);
  // Reads the store's requested tiles for as long as storage has them ready, and has them decoded. The store
  // has to own all that its `decode` uses.
  void load(const std::shared_ptr<const TileStore>& store);
  // For a read that would wait for another process: reads and decodes the store's next requested tile. False
  // if there is none.
  bool decode_one(const TileStore& store, Decoder& decoder);
  // Null if the caller has to fetch the tile. While another thread is at work on it, this one takes on
  // others.
  TileCache::Data take(const TileCache::Key& key);

 private:
  class Queue;

  std::shared_ptr<Queue> queue_;
  std::atomic<bool> used_ = false;
};

}  // namespace sds
