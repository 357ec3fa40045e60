// Finds out where an array's bytes are, from the file's superblock and the array's object header.
//
// HDF5's own calls would not do: they find a chunk by going through all chunks before it, leave out the user
// block in some versions, and cannot be made from another thread.
#pragma once

#include "core/src/parsers/hdf5/metadata.h"

namespace sds {

struct DataLayout {
  // The first five are numbered as the format numbers its indexes.
  enum class Kind {
    kSingleChunk = 1,
    kImplicit,
    kFixedArray,
    kExtensibleArray,
    kTreeV2,
    kTreeV1,
    kContiguous
  };

  FileFormat format;
  Kind kind = Kind::kContiguous;
  uint64_t address = kNoAddress;  // of the data or the index; none if nothing was written
  ChunkPlace single;              // its size and filters, if the data is one piece
  bool edges_are_unfiltered = false;
};

// Throws Damaged for compact data, and for all that is not understood or does not agree with `array`.
DataLayout read_data_layout(const Storage& storage, const StoredArray& array);

// A hash, never 0, of all that turns the array's stored bytes into its elements. It throws likewise.
uint64_t read_encoding(const Storage& storage, const StoredArray& array, const DataLayout& layout);

}  // namespace sds
