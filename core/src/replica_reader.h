#pragma once

#include "core/src/selection.h"
#include "core/src/tile_cache.h"
#include "core/src/tile_loader.h"

namespace sds {

// Some bytes of each selected record, and where they go in the result.
struct Target {
  uint64_t from;  // in the record
  uint64_t bytes;
  uint64_t to;      // of the first one
  uint64_t stride;  // to the next

  static Target whole(uint64_t element_bytes) { return {0, element_bytes, 0, element_bytes}; }
};

// Reads selections from any number of replicas, through one tile cache. For one thread at a time.
class ReplicaReader {
 public:
  void set_cache_limit(uint64_t bytes) { cache_.set_limit(bytes); }

  // Loads only the fields that the targets need. The replica's region must hold the selection. On Damaged or
  // std::system_error a part of `to` may have been written.
  void read(const Replica& replica, const Selection& selection, std::span<const Target> targets,
            std::byte* to);
  // The records of one field, in which its tiles' bounds are.
  std::vector<IndexRecord> read_index(const Replica& replica, uint64_t field) {
    return loader_.read_index(replica, field);
  }

  // An open descriptor would keep a dropped replica's space.
  void close_deleted_files() { loader_.close_deleted_files(); }

  // For timing: takes the cost of opening out of the first read.
  void prepare(const Replica& replica) { loader_.prepare(replica); }

  // Tiles fetched from storage so far.
  uint64_t tiles_loaded() const { return tiles_loaded_; }

 private:
  // One piece of the selection needs one tile.
  struct Visit {
    uint64_t tile;  // its position in the index
    uint64_t piece;
  };
  class Extractor;

  void add_visits(uint64_t first_tile, Extractor& extractor);
  void add_slab_visits(uint64_t first_tile, uint64_t piece, Extractor& extractor);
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
