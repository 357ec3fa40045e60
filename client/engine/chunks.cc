#include "client/engine/chunks.h"

#include "client/engine/identify.h"
#include "core/src/os/file.h"
#include "core/src/os/python.h"

namespace sds {
namespace {

void require_chunk(bool condition) {
  if (!condition) throw Damaged("HDF5 cannot read a chunk");
}

}  // namespace

bool DatasetChunks::can_fetch(const Hdf5& hdf5, Id dataset) {
  unsigned options = 0;
  return (hdf5.H5Dread_chunk != nullptr || hdf5.H5Dread_chunk2 != nullptr) &&
         hdf5.H5Pget_chunk_opts(Owned(hdf5, hdf5.H5Dget_create_plist(dataset)), &options) >= 0 &&
         options == 0;
}

void DatasetChunks::decode(const Box& chunk, std::byte* to) {
  Dims size = chunk.size;
  for (size_t a = 0; a < size.size(); ++a) size[a] = std::min(size[a], array_.shape[a] - chunk.start[a]);
  const Owned type(hdf5_, hdf5_.H5Dget_type(dataset_));
  const Owned in_file(hdf5_, hdf5_.H5Dget_space(dataset_));
  const Owned in_memory(hdf5_,
                        hdf5_.H5Screate_simple(static_cast<int>(size.size()), chunk.size.begin(), nullptr));
  const auto select = [&](Id space, const Dims& start) {
    return hdf5_.H5Sselect_hyperslab(space, h5::kSelectSet, start.begin(), nullptr, size.begin(), nullptr) >=
           0;
  };
  require_chunk(select(in_file, chunk.start) && select(in_memory, Dims(size.size(), 0)) &&
                hdf5_.H5Dread(dataset_, type, in_memory, in_file, h5::kDefault, to) >= 0);
}

// All identifiers of a dataset share one cache, so the oldest that is open stands for it.
uint64_t DatasetChunks::opening_after(uint64_t last) {
  if (last == 0) return dataset_;
  if (hdf5_.H5Iget_type(static_cast<Id>(last)) == h5::kDatasetId) return last;
  Id open[64];
  const ssize_t count = hdf5_.H5Fget_obj_ids(Owned(hdf5_, hdf5_.H5Iget_file_id(dataset_)), h5::kDatasets,
                                             std::size(open), open);
  Id oldest = dataset_;
  for (const Id other : std::span(open, std::max<ssize_t>(count, 0))) {
    if (Location location{};
        other < oldest && !locate(hdf5_, other, location) && location.address == array_.address)
      oldest = other;
  }
  return oldest;
}

LibraryChunks::Stored DatasetChunks::fetch(const Dims& start) {
  Stored stored;
  // Some versions fail for a chunk that was never written, as they do for a damaged index.
  if (hdf5_.H5Dget_chunk_storage_size(dataset_, start.begin(), &stored.bytes) < 0 || stored.bytes == 0) {
    require_chunk(!has_object_ || !python().has_raised());
    return {};
  }
  require_chunk(stored.bytes < 2 * kMaxTileBytes);
  stored.data = std::make_unique_for_overwrite<std::byte[]>(stored.bytes);
  size_t room = stored.bytes;
  uint32_t* skipped = &stored.skipped_filters;
  const int status =
      hdf5_.H5Dread_chunk2 != nullptr
          ? hdf5_.H5Dread_chunk2(dataset_, h5::kDefault, start.begin(), skipped, stored.data.get(), &room)
          : hdf5_.H5Dread_chunk(dataset_, h5::kDefault, start.begin(), skipped, stored.data.get());
  require_chunk(status >= 0 && room == stored.bytes);
  return stored;
}

}  // namespace sds
