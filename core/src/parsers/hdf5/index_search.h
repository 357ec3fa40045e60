// Finds chunks in each of HDF5's indexes, in logarithmic time.
#pragma once

#include <optional>

#include "core/src/parsers/hdf5/data_layout.h"

namespace sds {

// What the lookups in one array's index have in common. They return nothing while they wait for a block.
struct IndexSearch {
  using Found = std::optional<ChunkPlace>;

  // `position` counts chunks on each axis.
  Found find(const Dims& position) const;

  // The fields of a block that ends in a checksum.
  std::optional<Cursor> checked(uint64_t address, uint64_t bytes) const;
  // Takes an entry of an array or a version 2 B-tree, whose width tells how many bytes a chunk's size has.
  ChunkPlace take_entry(Cursor& cursor, uint64_t entry_bytes) const;
  // Of the chunk among all that the array may come to have, with this axis slowest.
  uint64_t number_of(const Dims& position, size_t slowest) const;

  const StoredArray& array;
  const DataLayout& layout;
  MetadataBlocks& blocks;
};

IndexSearch::Found find_in_fixed_array(const IndexSearch& search, const Dims& position);
IndexSearch::Found find_in_extensible_array(const IndexSearch& search, const Dims& position);
IndexSearch::Found find_in_tree_v1(const IndexSearch& search, const Dims& position);
IndexSearch::Found find_in_tree_v2(const IndexSearch& search, const Dims& position);

// `numbers` count the chunks in row-major order. Every place that is found lies within the file.
std::vector<ChunkPlace> find_chunks(const Storage& storage, const IndexSearch& search,
                                    std::span<const uint64_t> numbers);

}  // namespace sds
