#include "core/src/tiles/tile_store.h"

namespace sds {

uint64_t TileStore::request(std::span<const Extent> extents) const {
  uint64_t total = 0;
  std::shared_ptr<OpenFile> opened;
  uint64_t number = 0;
  for (const Extent& extent : extents) {
    if (total >= kWindowBytes) break;
    if (extent.streamed) continue;
    if (!opened || number != extent.file) opened = open(number = extent.file, false);
    opened->readahead.request(opened->file, extent, extents.size() == 1);
    total += extent.bytes;
  }
  return total;
}

}  // namespace sds
