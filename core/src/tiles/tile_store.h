// Where the tiles of one tiling are stored, and how they are decoded. The pipeline reads from any such store.
#pragma once

#include "core/src/codecs/decoder.h"
#include "core/src/geometry/tiling.h"
#include "core/src/tiles/open_files.h"
#include "core/src/tiles/tile_cache.h"

namespace sds {

struct StoredTile {
  uint64_t number;
  uint64_t bytes;  // when decoded
  uint64_t file;
  uint64_t offset;
  uint64_t length;  // 0 if nothing has to be read
  bool raw;         // the stored bytes are the tile
  uint64_t flags;   // these two mean something only to the store
  uint64_t checksum;
  const std::byte* element;  // if given, the tile is this one repeated, and is not decoded
};

// What one thread decodes with.
struct Workspace {
  Buffer stored;
  Buffer decoded;
  Decoder decoder;
};

// Made for one read. Tile numbers ascend. Methods throw Damaged or std::system_error.
class TileStore {
 public:
  TileStore(uint64_t id, const Tiling& tiling) : id(id), tiling(tiling) {}
  virtual ~TileStore() = default;

  // Only the thread of the read calls it, and it may do I/O.
  virtual TileCache::Key cache_key(uint64_t tile) { return {id, tile}; }
  // Asks storage for what `locate` will read. If the tiles' places can be told without it, adds those.
  virtual void start_locating(std::span<const uint64_t> /*tiles*/, std::vector<Extent>& /*expected*/) {}
  virtual void locate(std::span<const uint64_t> tiles, std::vector<StoredTile>& found) = 0;
  // After the located tiles have been read.
  virtual void finish() {}
  // `own` asks for a storage that no other thread uses, as the kernel reads ahead for each apart. That,
  // and `decode`, may be called by several threads at once.
  virtual std::shared_ptr<OpenStorage> open(uint64_t file, bool own) const = 0;
  // Verifies the stored bytes and, unless the tile is raw, decodes them into `to`.
  virtual void decode(const StoredTile& tile, const std::byte* stored, std::byte* to,
                      Decoder& decoder) const = 0;
  // The same, but it may leave out what is in none of the boxes. Returns the share that it decoded.
  virtual double decode_part(const StoredTile& tile, const std::byte* stored, std::byte* to,
                             std::span<const Box> /*boxes*/, Decoder& decoder) const {
    decode(tile, stored, to, decoder);
    return 1;
  }

  // Asks storage for the first extents, and returns their bytes.
  uint64_t request(std::span<const Extent> extents) const;

  const uint64_t id;  // in the tile cache; 0 if its tiles are not to be kept there
  const Tiling& tiling;
  const Dims* shape = nullptr;  // of the array, if tiles may reach beyond it
  uint64_t gap_bytes = 0;       // tiles that are no further apart are fetched by one read
  bool is_costly = false;       // its tiles take long to decode, and were not cut to suit the reads
  bool keeps_used_up = false;   // a tile that a read has taken whole is worth caching at once
  bool decodes_parts = false;   // `decode_part` is worth calling
  bool may_stream = true;       // whether long runs can be left to the kernel's readahead
  size_t most_threads = SIZE_MAX;
  const std::vector<uint64_t>* only = nullptr;  // if given, a read takes just these tiles, which ascend
};

}  // namespace sds
