#pragma once

#include <deque>
#include <functional>
#include <mutex>

#include "core/src/tiles/extractor.h"
#include "core/src/tiles/host_sharing.h"
#include "core/src/tiles/partial_decodes.h"
#include "core/src/tiles/prefetcher.h"
#include "core/src/tiles/tile_fetcher.h"

namespace sds {

// Reads one selection: lists the tiles that it needs, and takes each from the cache or from another
// process, or has it fetched. For one read at a time. It is worth keeping for the next one only for its
// memory.
class TileReader : private TileFetcher::Receiver {
 public:
  using Fetching = std::function<void(std::span<const uint64_t> tiles, TileFetcher::Receiver& receiver)>;

  TileReader(TileCache& cache, HostSharing& sharing, Prefetcher& prefetcher)
      : cache_(cache), sharing_(sharing), prefetcher_(prefetcher) {}

  // Returns how many tiles were not in the cache. `fetching`, if given, takes the place of its own fetcher.
  uint64_t read(TileStore& store, const Selection& selection, std::span<const Target> targets, std::byte* to,
                const Fetching& fetching);
  void warm_up() { fetcher_.warm_up(); }

 private:
  struct Missing {
    std::span<const Visit> visits;
    TileCache::Key key = {};
    bool in_place = false;                        // it is fetched straight into the result
    std::shared_ptr<std::byte[]> for_cache = {};  // or is decoded into this
    std::vector<Box> part = {};                   // or only so much of it is decoded
    bool is_postponed = false;                    // and the cache was not asked to take it
    double decoded_share = 0;
    bool is_admitted = false;  // by the cache
    bool may_share = false;
    std::shared_ptr<SharedChunks::Entry> shared = {};  // while it is decoded there, by whichever process
  };

  void add_visits(uint64_t first_tile, const Selection& selection);
  void add_visit(const Visit& visit);
  bool admit(const TileCache::Key& key, size_t bytes, bool promising);
  bool serve_from_memory(const TileCache::Key& key, std::span<const Visit> visits);
  double taken_share(std::span<const Visit> visits) const {
    return extractor_->taken_share(visits, store_->shape);
  }
  void serve_visits();
  void fetch_missing();
  void fetch_listed();
  void take_shared(Missing& missing);
  void take_those_ready();
  void keep(const TileCache::Key& key, uint64_t bytes, TileCache::Data data);
  std::vector<Box> small_part(std::span<const Visit> visits, const StoredTile& tile) const;
  void keep_copy(const TileCache::Key& key, const StoredTile& tile, const std::byte* data, bool promising);

  void while_waiting(uint64_t bytes) override;
  std::byte* place_for(size_t position, const StoredTile& tile) override;
  bool wants_decoded(size_t position, const StoredTile& tile, std::byte*& place) override;
  void receive(size_t position, const StoredTile& tile, const std::byte* data) override;
  std::span<const Box> part_of(size_t position) const override { return missing_[position].part; }
  void receive_part(size_t position, const StoredTile& tile, const std::byte* data, double share) override;
  void receive_repeated(size_t position, const std::byte* element) override;

  TileCache& cache_;
  HostSharing& sharing_;
  Prefetcher& prefetcher_;
  TileFetcher fetcher_;
  PartialDecodes partial_decodes_;
  std::vector<Visit> visits_;
  std::vector<uint64_t> missing_tiles_;
  std::vector<Missing> missing_;
  std::mutex awaited_mutex_;
  std::deque<size_t> awaited_;  // the missing ones that others are decoding

  // Of the read that is going on.
  TileStore* store_ = nullptr;
  const Extractor* extractor_ = nullptr;
  const Fetching* fetching_ = nullptr;
  std::shared_ptr<SharedChunks> shared_;  // null unless the store's tiles may be there
  bool may_wait_ = true;
  uint64_t prepared_bytes_ = 0;
  uint64_t tiles_fetched_ = 0;
};

}  // namespace sds
