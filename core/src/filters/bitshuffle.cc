#include <cstring>

#include "core/src/filters/filter.h"
#include "core/src/kernels/transpose.h"

namespace sds {
namespace {

enum BitshuffleParameter { kElementBytes = 2, kBlockElements = 3, kCompressor = 4 };
enum BitshuffleCompressor { kUncompressed = 0, kWithLz4 = 2, kWithZstd = 3 };

uint32_t parameter(FilterParameters parameters, size_t index) {
  return index < parameters.size() ? parameters[index] : 0;
}

bool accepts_bitshuffle(FilterParameters parameters) {
  const uint32_t compressor = parameter(parameters, kCompressor);
  return parameter(parameters, kElementBytes) > 0 &&
         (compressor == kUncompressed || compressor == kWithLz4 || compressor == kWithZstd);
}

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

// For a multiple of 8 elements. `spare` has room for as many.
void unshuffle_bits(const std::byte* from, std::byte* to, size_t elements, size_t element_bytes,
                    std::byte* spare) {
  if (element_bytes == 1) spare = to;
  for (size_t byte = 0; byte < element_bytes; ++byte)
    transpose(from + byte * elements, elements / 8, spare + byte * elements, 8, 8, elements / 8, 1);
  transpose_bit_squares(spare, elements / 8 * element_bytes);
  if (spare != to) transpose(spare, elements, to, element_bytes, element_bytes, elements, 1);
}

// Blocks are shuffled one by one, and framed as in the LZ4 filter if they are compressed. The elements past
// the last multiple of 8 follow as they are.
size_t undo_bitshuffle(FilterParameters parameters, Bytes stored, std::span<std::byte> to, Decoder& decoder) {
  const uint64_t element_bytes = parameter(parameters, kElementBytes);
  const uint32_t compressor = parameter(parameters, kCompressor);
  uint64_t block = parameter(parameters, kBlockElements);
  const uint64_t total = compressor == kUncompressed ? stored.size() : take_big_endian(stored, 8);
  to = room_for(total, to);
  if (compressor != kUncompressed) block = take_big_endian(stored, 4) / element_bytes;
  if (block == 0) block = std::max<uint64_t>(128, 8192 / element_bytes / 8 * 8);
  require_decodable(block % 8 == 0 && to.size() % element_bytes == 0);
  for (uint64_t elements = 0; (elements = std::min(block, to.size() / element_bytes / 8 * 8)) > 0;) {
    const uint64_t bytes = elements * element_bytes;
    std::byte* spare = decoder.blocks.reserve(2 * bytes);
    Bytes shuffled = take_front(stored, compressor == kUncompressed ? bytes : take_big_endian(stored, 4));
    if (compressor != kUncompressed) {
      decoder.expand(compressor == kWithLz4 ? Solver::kLz4 : Solver::kZstd, shuffled, {spare + bytes, bytes});
      shuffled = {spare + bytes, bytes};
    }
    unshuffle_bits(shuffled.data(), to.data(), elements, element_bytes, spare);
    to = to.subspan(bytes);
  }
  require_decodable(stored.size() == to.size());
  std::copy(stored.begin(), stored.end(), to.begin());
  return total;
}

const Registered<Filter> kBitshuffleFilter({32008, undo_bitshuffle, accepts_bitshuffle});

}  // namespace
}  // namespace sds
