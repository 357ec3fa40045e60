#include "client/engine/open_datasets.h"

#include <utility>

#include "core/src/os/lock.h"

namespace sds {

constexpr uint64_t kFewDatasets = 16;
constexpr size_t kRememberedDatasets = 1 << 15;
constexpr uint64_t kSmallChunkBytes = 128 << 10;  // SDS gains little by decoding one

bool OpenDatasets::is_better_left_to_hdf5(const Hdf5& hdf5, Id dataset, const StoredArray& array,
                                          const Selection& selection, uint64_t own_cache_bytes) {
  const ChunkCover cover = array.cover_of(selection);
  if (cover.bytes > array.chunk_cache_bytes) return false;
  const bool leaves_most = cover.is_mostly_left();
  const uint64_t key = streak_key(hdf5.library, dataset);
  Met long_ago;
  {
    const Lock lock;
    if (last_reads_.empty() && ++met_count_ < kFewDatasets) return false;  // many programs never get so far
    last_reads_.resize(kRememberedDatasets);
    LastRead& read = last_reads_[key % kRememberedDatasets];
    const LastRead before = read;
    const bool is_known = before.dataset == static_cast<uint32_t>(key);
    const bool comes_back = is_known && before.chunks == static_cast<uint32_t>(cover.hash);
    read = {static_cast<uint32_t>(key), static_cast<uint32_t>(cover.hash),
            static_cast<uint32_t>((loaded_bytes_ += static_cast<uint64_t>(cover.bytes)) >> 10)};
    read.is_left =
        (is_known && before.is_left) || (comes_back && read.loaded - before.loaded > own_cache_bytes >> 10);
    if (read.is_left && (comes_back || leaves_most)) return true;
    if (!is_known) long_ago = std::exchange(met_[met_count_++ % met_.size()], {hdf5.epoch(), dataset});
  }
  if (long_ago.epoch == hdf5.epoch()) are_many_open_ = hdf5.H5Iget_type(long_ago.dataset) == h5::kDatasetId;
  // A program that keeps so many open is likely to come back for the rest of the chunk.
  return are_many_open_ && leaves_most && cover.bytes <= kSmallChunkBytes &&
         array.cover_of(array.whole()).bytes <= array.chunk_cache_bytes;
}

}  // namespace sds
