// Undoes the filters of a source's chunks. Each filter is one file in this folder.
#pragma once

#include <optional>
#include <vector>

#include "core/src/codecs/decoder.h"
#include "core/src/registered.h"

namespace sds {

using Bytes = std::span<const std::byte>;
using FilterParameters = std::span<const uint32_t>;

// A filter's file defines a Registered<Filter>.
struct Filter {
  // The cost model tells these from the rest.
  enum : uint64_t { kDeflate = 1, kShuffle = 2, kFletcher32 = 3 };

  // Null if SDS does not know it.
  static const Filter* numbered(uint64_t number);

  uint64_t number;  // as HDF5 has it
  // It has to fill `to` exactly, or throw Damaged.
  void (*undo)(FilterParameters parameters, Bytes stored, std::span<std::byte> to, Decoder& decoder);
  // False for parameters that HDF5's own filter refuses, or that `undo` does not understand.
  bool (*accepts)(FilterParameters parameters) = [](FilterParameters) { return true; };
  // Otherwise it keeps the size, apart from the next field.
  bool (*compresses)(FilterParameters parameters) = [](FilterParameters) { return true; };
  // If it does nothing but append so many bytes, `undo` only checks those, and `to` is empty.
  uint64_t checksum_bytes = 0;
};

// The filters of one array.
class FilterChain {
 public:
  // Takes two fields of a Dataset, and refers to the second. Nothing if SDS cannot undo them.
  static std::optional<FilterChain> of(const Dims& numbers, FilterParameters parameters);

  // `skipped` has a bit for each filter that this chunk did not go through. Throws Damaged on a wrong
  // checksum, and wherever the bytes do not come to exactly the size of `to`.
  void undo(uint32_t skipped, Bytes stored, std::span<std::byte> to, Decoder& decoder) const;

 private:
  std::vector<std::pair<const Filter*, FilterParameters>> filters_;  // as a writer applies them
};

// These throw Damaged.
void require_decodable(bool condition);
Bytes take_front(Bytes& stored, uint64_t bytes);
uint64_t take_big_endian(Bytes& stored, size_t bytes);

}  // namespace sds
