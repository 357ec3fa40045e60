// Hashes of an array's stored bytes, by which a replica is proven to hold what another version of a file
// does.
#pragma once

#include "core/src/formats/messages.h"
#include "core/src/kernels/checksum.h"
#include "core/src/original/source_store.h"

namespace sds {

// The cells that are hashed: chunks, or stretches of unfiltered data.
Tiling cells_of(const StoredArray& array);
StrongHash hash_of_cell(const StoredTile& cell, const std::byte* stored, uint64_t replica);

// All of these throw as the pipeline does. Cells are numbered as in `cells_of`, and ascend.
class Hasher {
 public:
  // The storage has to outlive all calls that read the source.
  Hasher(std::shared_ptr<const IndexedArray> stored, const Storage& storage, uint64_t replica);

  // For a replica of this box.
  Hashes describe(const Box& box) const;
  // Whether the hashes are of such cells, stored in the same way.
  bool can_compare_with(const Hashes& hashes) const;
  // The cells from `first` to `end`, among those that the box overlaps.
  std::vector<uint64_t> cells_in(const Box& box, uint64_t first, uint64_t end) const;
  uint64_t count_cells_in(const Box& box) const { return product(tiling.grid.cover(box).size); }

  std::vector<StrongHash> hash(std::span<const uint64_t> cells) const;
  // Those of the replica in `folder`. The cells must lie in the box of its hashes. It does not read the
  // source.
  std::vector<StrongHash> recorded(std::span<const uint64_t> cells, const Hashes& hashes,
                                   const std::string& folder) const;
  std::vector<uint64_t> changed_among(std::span<const uint64_t> cells,
                                      std::span<const StrongHash> recorded) const;

  const Tiling tiling;

 private:
  std::shared_ptr<const IndexedArray> stored_;
  const Storage& storage_;
  uint64_t replica_;
};

}  // namespace sds
