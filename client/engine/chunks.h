#pragma once

#include "client/engine/hdf5.h"
#include "core/src/formats/contents.h"
#include "core/src/reading/library_chunks.h"

namespace sds {

// The chunks of an open dataset, by the caller's own HDF5 and its plugins. It needs a Quiet.
class DatasetChunks final : public LibraryChunks {
 public:
  DatasetChunks(const Hdf5& hdf5, Id dataset, const StoredArray& array, bool has_object)
      : hdf5_(hdf5), dataset_(dataset), array_(array), has_object_(has_object) {}

  // Whether `fetch` would work: the chunks that it gives do not tell if those at the edge were filtered.
  static bool can_fetch(const Hdf5& hdf5, Id dataset);

  void decode(const Box& chunk, std::byte* to) override;
  Stored fetch(const Dims& start) override;
  uint64_t opening_after(uint64_t last) override;

 private:
  const Hdf5& hdf5_;
  const Id dataset_;
  const StoredArray& array_;
  const bool has_object_;  // the file is read through a Python object
};

}  // namespace sds
