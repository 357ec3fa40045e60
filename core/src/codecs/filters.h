// Undoes the filters of a source's chunks: deflate, shuffle, fletcher32, zstd, LZ4 and bitshuffle.
#pragma once

#include <vector>

#include "core/src/codecs/decoder.h"

namespace sds {

struct Filter {
  enum Number : uint64_t {
    kDeflate = 1,
    kShuffle = 2,
    kFletcher32 = 3,
    kLz4 = 32004,
    kBitshuffle = 32008,
    kZstd = 32015
  };

  static bool is_known(uint64_t number);
  bool operator==(const Filter&) const = default;

  uint64_t number;
  std::vector<uint32_t> parameters;
};

// They are listed in the order in which a writer applies them.
bool can_undo(std::span<const Filter> filters);

// `skipped` has a bit for each filter that this chunk did not go through. Throws Damaged on a wrong checksum,
// and wherever the bytes do not come to exactly the size of `to`.
void undo_filters(std::span<const Filter> filters, uint32_t skipped, std::span<const std::byte> stored,
                  std::span<std::byte> to, Decoder& decoder);

}  // namespace sds
