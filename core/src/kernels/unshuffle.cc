#include "core/src/kernels/unshuffle.h"

#include <cstdint>
#include <cstring>

#include "core/src/kernels/transpose.h"

namespace sds {
namespace {

// Each word is a square of 8 by 8 bits. Swaps the corners of its squares of 2, 4 and 8 bits a side.
void transpose_bit_squares(std::byte* data, size_t words) {
  for (size_t i = 0; i < words; ++i) {
    uint64_t word = 0;
    std::memcpy(&word, data + 8 * i, 8);
    const auto swap_corners = [&](int distance, uint64_t corner) {
      const uint64_t differing = (word ^ word >> distance) & corner;
      word ^= differing | differing << distance;
    };
    swap_corners(7, 0x00aa00aa00aa00aa);
    swap_corners(14, 0x0000cccc0000cccc);
    swap_corners(28, 0x00000000f0f0f0f0);
    std::memcpy(data + 8 * i, &word, 8);
  }
}

}  // namespace

void unshuffle_bytes(const std::byte* from, std::byte* to, size_t bytes, size_t element_bytes) {
  const size_t elements = bytes / element_bytes;
  const size_t shuffled = elements > 1 && element_bytes > 1 ? elements * element_bytes : 0;
  if (shuffled > 0) transpose(from, elements, to, element_bytes, element_bytes, elements, 1);
  std::memcpy(to + shuffled, from + shuffled, bytes - shuffled);
}

void unshuffle_bits(const std::byte* from, std::byte* to, size_t elements, size_t element_bytes,
                    std::byte* spare) {
  for (size_t byte = 0; byte < element_bytes; ++byte)
    transpose(from + byte * elements, elements / 8, spare + byte * elements, 8, 8, elements / 8, 1);
  transpose_bit_squares(spare, elements / 8 * element_bytes);
  unshuffle_bytes(spare, to, elements * element_bytes, element_bytes);
}

}  // namespace sds
