// What the Blosc and Blosc2 filters share: a buffer that is compressed in blocks, and that c-blosc2 decodes.
#pragma once

#include "core/src/filters/filter.h"

namespace sds {

// It refers to its arguments. Methods throw Damaged, also for features that some of HDF5's plugins lack.
class BloscChunk {
 public:
  enum class Format { kBlosc1, kBlosc2 };

  // Checks where every block lies, whether or not it will be decoded.
  BloscChunk(Format format, Bytes stored, Decoder& decoder);

  uint64_t bytes() const { return bytes_; }
  uint64_t block_bytes() const { return block_bytes_; }
  uint64_t blocks() const { return ceil_div(bytes_, block_bytes_); }
  // Whether a block can be decoded without the others.
  bool has_independent_blocks() const { return has_independent_blocks_; }

  // As Filter::undo and Filter::undo_part do, for elements in row-major order.
  size_t decode(std::span<std::byte> to) const;
  double decode_part(std::span<std::byte> to, const ChunkPart& part) const;
  // `to` has room for it.
  void decode_block(uint64_t block, std::byte* to) const;

 private:
  void check_blocks(Format format, Bytes starts, uint64_t streams) const;

  Bytes stored_;
  Decoder& decoder_;
  uint64_t bytes_ = 0;
  uint64_t block_bytes_ = 0;
  bool has_independent_blocks_ = true;
};

// The share of the blocks that are needed. If that is most of them, it marks all, so that the chunk can be
// kept.
double round_up_to_whole(std::vector<bool>& needed);

}  // namespace sds
