// The kernels of the sample sort. Keys are unsigned integers that order as their values do.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace sds {

// Rows break ties, so that equal keys spread over buckets too.
struct Splitter {
  uint64_t key;
  uint64_t row;
};

// A row's bucket is the number of splitters that are not above it. The splitters ascend.
void find_buckets(std::span<const uint64_t> keys, uint64_t first_row, std::span<const Splitter> splitters,
                  uint16_t* buckets);

// The positions of the keys in ascending order, equal ones staying as they were.
void stable_order(std::span<const uint64_t> keys, uint32_t* order);
void stable_order(std::span<const uint16_t> keys, uint32_t* order);

// Packs the elements at these positions.
void take(const std::byte* from, size_t from_stride, std::span<const uint32_t> positions,
          size_t element_bytes, std::byte* to);

}  // namespace sds
