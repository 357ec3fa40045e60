// Undoes the filters of a source's chunks. Each filter is one file in this folder.
#pragma once

#include <optional>
#include <vector>

#include "core/src/codecs/decoder.h"
#include "core/src/geometry/layout.h"
#include "core/src/registered.h"

namespace sds {

using Bytes = std::span<const std::byte>;
using FilterParameters = std::span<const uint32_t>;

// The elements of a chunk that a read needs.
struct ChunkPart {
  Dims chunk_shape;
  uint64_t element_bytes;
  std::span<const Box> boxes;  // counted from the chunk's corner; none is empty
};

// A filter's file defines a Registered<Filter>.
struct Filter {
  // The cost model tells these from the rest.
  enum : uint64_t { kDeflate = 1, kShuffle = 2, kFletcher32 = 3 };

  // Null if SDS does not know it.
  static const Filter* numbered(uint64_t number);

  uint64_t number;  // as HDF5 has it
  // Returns how many bytes of `to` it filled. It throws Damaged if they do not fit, and wherever HDF5's own
  // filter might fail.
  size_t (*undo)(FilterParameters parameters, Bytes stored, std::span<std::byte> to, Decoder& decoder);
  // False for parameters that HDF5's own filter refuses, or that `undo` does not understand.
  bool (*accepts)(FilterParameters parameters) = [](FilterParameters) { return true; };
  // If it does nothing but append so many bytes, `undo` only checks those, and `to` is empty.
  uint64_t checksum_bytes = 0;
  // For a format with blocks. `to` is the whole chunk, and it may leave out the blocks that the part does not
  // need. Returns the share of the blocks that it decoded.
  double (*undo_part)(FilterParameters parameters, Bytes stored, std::span<std::byte> to,
                      const ChunkPart& part, Decoder& decoder) = nullptr;
};

// The filters of one array.
class FilterChain {
 public:
  // Takes two fields of a Dataset, and refers to the second. Nothing if SDS cannot undo them.
  static std::optional<FilterChain> of(const Dims& numbers, FilterParameters parameters);

  // `skipped` has a bit for each filter that this chunk did not go through. Throws Damaged on a wrong
  // checksum, and wherever the bytes do not come to exactly the size of `to`.
  // With a part, the rest of `to` may be left as it was. Returns the share of the chunk that was decoded.
  double undo(uint32_t skipped, Bytes stored, std::span<std::byte> to, Decoder& decoder,
              const ChunkPart* part = nullptr) const;
  // Whether a part can be decoded faster than the whole.
  bool has_blocks() const { return !filters_.empty() && filters_[0].first->undo_part != nullptr; }

 private:
  std::vector<std::pair<const Filter*, FilterParameters>> filters_;  // as a writer applies them
};

// How many chunks this process has decoded, whole or in part, since the last call.
uint64_t take_count_of_decoded_chunks();

// These throw Damaged.
void require_decodable(bool condition);
Bytes take_front(Bytes& stored, uint64_t bytes);
uint64_t take_big_endian(Bytes& stored, size_t bytes);
uint64_t take_little_endian(Bytes& stored, size_t bytes);
// The first so many bytes of `to`.
std::span<std::byte> room_for(uint64_t bytes, std::span<std::byte> to);

}  // namespace sds
