// An array in its source, as tiles. A filtered chunk is one tile. Contiguous data and unfiltered chunks are
// cut into tiles that suit the read, so that storage is asked for little more than it needs.
#pragma once

#include "core/src/original/chunk_index.h"
#include "core/src/tiles/tile_store.h"

namespace sds {

// What has to be known of an array to read it. It never changes.
struct StoredArray {
  Array array;
  DataLayout layout;
  std::shared_ptr<MetadataCache> metadata;
  uint64_t cache_id;  // of its chunks; 0 if they must not be kept, as the file could change unnoticed
};

// With tiles of about so many bytes, if there is a choice.
Tiling tiling_of(const Array& array, uint64_t tile_bytes);

class SourceStore final : public TileStore {
 public:
  // `tiling` has to outlive it.
  SourceStore(std::shared_ptr<const StoredArray> stored, const Tiling& tiling, File file);

  void locate(std::span<const uint64_t> tiles, std::vector<StoredTile>& found) override;
  std::shared_ptr<OpenFile> open(uint64_t /*file*/, bool /*own*/) const override { return file_; }
  void decode(const StoredTile& tile, const std::byte* stored, std::byte* to,
              Decoder& decoder) const override;

  // Whether every chunk that the box overlaps was written.
  bool is_written(const Box& box) const;

 private:
  std::vector<ChunkPlace> find(std::span<const uint64_t> chunks) const;

  std::shared_ptr<const StoredArray> stored_;
  std::shared_ptr<OpenFile> file_;
};

}  // namespace sds
