// An array in its source, as tiles. A filtered chunk is one tile. Contiguous data and unfiltered chunks are
// cut into tiles that suit the read, so that storage is asked for little more than it needs.
#pragma once

#include <functional>

#include "core/src/geometry/selection.h"
#include "core/src/parsers/parser.h"
#include "core/src/tiles/tile_store.h"

namespace sds {

// A stored array, with the index that finds its chunks. It never changes.
struct IndexedArray {
  // With `may_keep`, the source cannot change unnoticed. It throws as a parser does.
  IndexedArray(const StoredArray& array, const Storage& storage, bool may_keep = false);
  IndexedArray(const IndexedArray&) = delete;

  const StoredArray array;
  const std::optional<FilterChain> filters;  // without them, its chunks can only be hashed
  const uint64_t cache_id;                   // of its chunks; 0 if they must not be kept
  std::unique_ptr<const ChunkIndex> index;   // null if nothing was ever written
};

// Whether SDS can find and decode its chunks.
bool can_decode(const StoredArray& array);

// With tiles of about so many bytes, if there is a choice.
Tiling tiling_of(const StoredArray& array, uint64_t tile_bytes);
// With tiles that suit the selection.
Tiling tiling_for(const StoredArray& array, const Selection& selection);

class SourceStore final : public TileStore {
 public:
  // The array needs an index. `tiling` has to outlive it, and `storage` all its calls but `decode`.
  SourceStore(std::shared_ptr<const IndexedArray> stored, const Tiling& tiling, const Storage& storage);

  void locate(std::span<const uint64_t> tiles, std::vector<StoredTile>& found) override;
  std::shared_ptr<OpenStorage> open(uint64_t /*file*/, bool /*own*/) const override { return opened_; }
  void decode(const StoredTile& tile, const std::byte* stored, std::byte* to,
              Decoder& decoder) const override;
  double decode_part(const StoredTile& tile, const std::byte* stored, std::byte* to,
                     std::span<const Box> boxes, Decoder& decoder) const override;

  // Whether every chunk that the box overlaps was written.
  bool is_written(const Box& box) const;
  // Asks storage for those chunks.
  void start_reading(const Box& box) const;
  // And for these tiles, which ascend.
  void start_reading(std::span<const uint64_t> tiles);
  // Of contiguous data: asks for all from the box's first element to its last, if memory can hold that.
  void start_streaming(const Box& box) const;

  // If given, it takes the place of reading and decoding, for one chunk at a time on the thread of the read.
  std::function<void(const Box& chunk, std::byte* to)> decode_by_library;
  bool decodes = true;  // otherwise a tile is its stored bytes
  // It is shown the stored bytes of each tile, on the thread that decodes it.
  std::function<void(const StoredTile& tile, const std::byte* stored)> watch;

 private:
  // Of the chunks that the box overlaps. Nothing if there are too many.
  std::optional<std::vector<ChunkPlace>> places_in(const Box& box) const;

  std::shared_ptr<const IndexedArray> stored_;
  std::shared_ptr<OpenStorage> opened_;
};

}  // namespace sds
