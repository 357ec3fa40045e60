// Finds out where an array's bytes are, from the file's superblock and the array's object header.
//
// HDF5's own calls would not do: they find a chunk by going through all chunks before it, leave out the user
// block in some versions, and cannot be made from another thread.
#pragma once

#include "core/src/formats/contents.h"
#include "core/src/original/metadata.h"

namespace sds {

struct ChunkPlace {
  uint64_t address = kNoAddress;  // if it was never written
  uint64_t bytes = 0;
  uint32_t skipped_filters = 0;
};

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
  uint64_t stride = 0;            // from one chunk to the next, in an implicit index
  bool edges_are_unfiltered = false;
};

// Throws Damaged for compact data, and for all that is not understood or does not agree with `array`.
DataLayout read_data_layout(const File& file, const Array& array);

// Its filters and its fill value, for a caller that has no HDF5 to ask. Where HDF5 has no fill value, this
// has zeros. It throws likewise.
ArrayStorage read_storage(const File& file, const Array& array, const DataLayout& layout);

// A hash, never 0, of all that turns the array's stored bytes into its elements. It throws likewise.
uint64_t read_encoding(const File& file, const Array& array, const DataLayout& layout);

}  // namespace sds
