#pragma once

#include "core/src/tiles/tile_store.h"

namespace sds {

// Brings tiles in from a store: it keeps storage ahead of the reading, and shares the reading and the
// decoding among threads. For one read at a time.
class TileFetcher {
 public:
  // A position is an index into the tiles given to `fetch`. This base class discards them.
  class Receiver {
   public:
    virtual ~Receiver() = default;
    // Storage has been asked for about so many bytes.
    virtual void while_waiting(uint64_t /*bytes*/) {}
    // Where the tile should end up; null for the fetcher's own buffer.
    virtual std::byte* place_for(size_t /*position*/, const StoredTile& /*tile*/) { return nullptr; }
    // Comes just before the tile is read, on the thread that would decode it, and may change its place. False
    // if the receiver gets the tile elsewhere.
    virtual bool wants_decoded(size_t /*position*/, const StoredTile& /*tile*/, std::byte*& /*place*/) {
      return true;
    }
    // `data` is verified, and valid during the call. Several threads may make it at once.
    virtual void receive(size_t /*position*/, const StoredTile& /*tile*/, const std::byte* /*data*/) {}
    // If it gives boxes of the tile, only those have to be decoded, and `receive_part` is called instead.
    virtual std::span<const Box> part_of(size_t /*position*/) const { return {}; }
    // So large a share of the tile was decoded.
    virtual void receive_part(size_t /*position*/, const StoredTile& /*tile*/, const std::byte* /*data*/,
                              double /*share*/) {}
    virtual void receive_repeated(size_t /*position*/, const std::byte* /*element*/) {}
  };

  // Throws as the store does.
  void fetch(TileStore& store, std::span<const uint64_t> tiles, Receiver& receiver);
  // Does now what the first fetch would do only once.
  void warm_up();
  // It is free between fetches.
  Decoder& decoder() { return workspaces_[0].decoder; }

 private:
  struct Wanted {
    const StoredTile* tile;
    std::byte* place;  // from the receiver
  };

  void plan(const TileStore& store, Receiver& receiver);
  size_t prepare_workspaces(const TileStore& store, std::span<const Extent> extents);
  void read_streamed(const TileStore& store, std::span<const Extent> extents, Receiver& receiver);
  void read_scattered(const TileStore& store, std::span<const Extent> extents, uint64_t requested,
                      Receiver& receiver);
  void read_extent(const TileStore& store, const Storage& storage, const Extent& extent, Workspace& workspace,
                   Receiver& receiver) const;
  void hand_over(const TileStore& store, const Wanted& wanted, const std::byte* stored, Workspace& workspace,
                 Receiver& receiver) const;

  std::vector<StoredTile> tiles_;
  std::vector<Wanted> wanted_;  // in storage order
  std::vector<Extent> extents_;
  std::vector<Workspace> workspaces_ = std::vector<Workspace>(1);
};

}  // namespace sds
