// What all reads of a process share on their way from storage: the tile cache, the open files, and spare
// readers.
#pragma once

#include "core/src/os/home.h"
#include "core/src/tiles/replica_store.h"
#include "core/src/tiles/tile_reader.h"

namespace sds {

// Thread-safe: each call gets a reader of its own.
class Pipeline {
 public:
  // With a home, which has to outlive it, no read of a replica hangs. A shared_ptr must then own each.
  explicit Pipeline(Home* home = nullptr) : home_(home) {}

  // Loads only the fields that the targets need. What the tiles do not hold is left alone. On Damaged or
  // std::system_error a part of `to` may have been written.
  void read(TileStore& store, const Selection& selection, std::span<const Target> targets, std::byte* to,
            const TileReader::Fetching& fetching = nullptr);
  void read(const Replica& replica, const Selection& selection, std::span<const Target> targets,
            std::byte* to);
  void close_files();
  // Reads every tile.
  void verify(const Replica& replica);
  // For timing: takes the cost of opening out of the first read.
  void warm_up(const Replica& replica);

  TileCache& cache() { return cache_; }
  HostSharing& sharing() { return sharing_; }
  Prefetcher& prefetcher() { return prefetcher_; }
  const std::shared_ptr<OpenFiles>& files() const { return files_; }
  // So far, that were not in the cache.
  uint64_t tiles_loaded() const { return tiles_loaded_; }

 private:
  std::unique_ptr<TileReader> take_reader();
  void keep_reader(std::unique_ptr<TileReader> reader);

  Home* const home_;
  TileCache cache_;
  HostSharing sharing_{cache_};
  Prefetcher prefetcher_;
  std::shared_ptr<OpenFiles> files_ = std::make_shared<OpenFiles>();
  std::vector<std::unique_ptr<TileReader>> spare_readers_;
  std::atomic<uint64_t> tiles_loaded_ = 0;
};

}  // namespace sds
