#pragma once

#include "core/src/formats/index.h"
#include "core/src/tiles/tile_store.h"

namespace sds {

// A replica's tiles, found through its index.
class ReplicaStore final : public TileStore {
 public:
  ReplicaStore(const Replica& replica, OpenFiles& files)
      : TileStore(replica.manifest.id, replica), replica_(replica), files_(files) {}

  void start_locating(std::span<const uint64_t> tiles, std::vector<Extent>& expected) override;
  void locate(std::span<const uint64_t> tiles, std::vector<StoredTile>& found) override;
  void finish() override;
  std::shared_ptr<OpenStorage> open(uint64_t file, bool own) const override;
  void decode(const StoredTile& tile, const std::byte* stored, std::byte* to,
              Decoder& decoder) const override;

  // All records of one field, in which its tiles' bounds are.
  std::vector<IndexRecord> read_index(uint64_t field) const;

 private:
  const Replica& replica_;
  OpenFiles& files_;
  std::vector<Extent> index_extents_;
};

}  // namespace sds
