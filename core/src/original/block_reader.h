// Reads an array for a job, box by box, and hashes its stored bytes on the way.
#pragma once

#include "core/src/original/hashing.h"
#include "core/src/tiles/pipeline.h"

namespace sds {

// For one thread. The storage has to outlive it. All of these throw Damaged for what only HDF5 can do.
class BlockReader {
 public:
  struct Hashed {
    std::vector<uint64_t> numbers;  // among the cells of the whole, row-major
    std::vector<StrongHash> hashes;
  };

  // `replica` seeds the hashes. With 0, a read takes none.
  BlockReader(const StoredArray& array, const Storage& storage, uint64_t replica, size_t threads);

  // Packs the selection into `to`.
  void read(const Selection& selection, std::span<std::byte> to);
  // Asks storage for what that would read.
  void start_reading(const Selection& selection) const;
  const StoredArray& array() const { return stored_->array; }
  // Of the cells of `whole` that begin in `part`. Only those that the last read did not meet are fetched.
  Hashed hash(const Box& part, const Box& whole) const;
  Hashes describe(const Box& whole) const { return hasher_.describe(whole); }

 private:
  std::shared_ptr<const IndexedArray> stored_;
  const Storage& storage_;
  Hasher hasher_;
  uint64_t replica_;
  size_t threads_;
  Pipeline pipeline_;
  std::vector<uint64_t> cells_met_;  // ascending
  std::vector<std::optional<StrongHash>> hashes_met_;
};

}  // namespace sds
