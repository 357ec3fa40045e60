// HDF5 and netCDF-4. The caller's own HDF5 describes an array, and this finds its chunks.
#include "core/src/parsers/hdf5/index_search.h"

namespace sds {
namespace {

class Hdf5Index final : public ChunkIndex {
 public:
  Hdf5Index(const StoredArray& array, const DataLayout& layout, bool may_keep)
      : array_(array), layout_(layout), cache_(may_keep ? *kSharedCache : own_cache_) {}

  std::vector<ChunkPlace> find(const Storage& storage, std::span<const uint64_t> chunks) const override {
    auto blocks = cache_.borrow();  // they are lost if this throws
    blocks->turn_to(array_.source.key());
    std::vector<ChunkPlace> places = find_chunks(storage, {array_, layout_, *blocks}, chunks);
    cache_.hand_back(std::move(blocks));
    for (ChunkPlace& place : places) place.address += place.address != kNoAddress ? layout_.format.base : 0;
    return places;
  }
  uint64_t encoding(const Storage& storage) const override { return read_encoding(storage, array_, layout_); }

 private:
  static inline MetadataCache* const kSharedCache = new MetadataCache;  // reads may go on during the exit
  const StoredArray& array_;
  const DataLayout layout_;
  MetadataCache own_cache_;
  MetadataCache& cache_;
};

std::unique_ptr<const ChunkIndex> open_hdf5_index(const Storage& storage, const StoredArray& array,
                                                  bool may_keep) {
  require_format(array.max_shape.size() == array.shape.size());
  const DataLayout layout = read_data_layout(storage, array);
  return layout.address != kNoAddress ? std::make_unique<Hdf5Index>(array, layout, may_keep) : nullptr;
}

const Registered<Parser> kHdf5Parser({0, open_hdf5_index});

}  // namespace
}  // namespace sds
