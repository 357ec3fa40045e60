#include "core/src/codecs/filters.h"

#include <cstring>

#include "core/src/kernels/hdf5_checksums.h"
#include "core/src/kernels/unshuffle.h"
#include "core/src/os/file.h"

namespace sds {
namespace {

using Stored = std::span<const std::byte>;

constexpr size_t kChecksumBytes = 4;
enum BitshuffleParameter { kElementBytes = 2, kBlockElements = 3, kCompressor = 4 };
enum BitshuffleCompressor { kUncompressed = 0, kWithLz4 = 2, kWithZstd = 3 };

void require_decodable(bool condition) {
  if (!condition) throw Damaged("a chunk does not decode");
}

Stored take_front(Stored& stored, uint64_t bytes) {
  require_decodable(bytes <= stored.size());
  const Stored front = stored.first(bytes);
  stored = stored.subspan(bytes);
  return front;
}

uint64_t take_big_endian(Stored& stored, size_t bytes) {
  uint64_t value = 0;
  for (const std::byte byte : take_front(stored, bytes)) value = value << 8 | std::to_integer<uint64_t>(byte);
  return value;
}

uint32_t parameter(const Filter& filter, size_t index) {
  return index < filter.parameters.size() ? filter.parameters[index] : 0;
}

bool compresses(const Filter& filter) {
  if (filter.number == Filter::kBitshuffle) return parameter(filter, kCompressor) != kUncompressed;
  return filter.number != Filter::kShuffle && filter.number != Filter::kFletcher32;
}

// HDF5's own filters refuse other parameters.
bool is_understood(const Filter& filter) {
  if (filter.number == Filter::kDeflate) return filter.parameters.size() == 1 && parameter(filter, 0) <= 9;
  if (filter.number == Filter::kShuffle) return filter.parameters.size() == 1 && parameter(filter, 0) > 0;
  if (filter.number != Filter::kBitshuffle) return Filter::is_known(filter.number);
  const uint32_t compressor = parameter(filter, kCompressor);
  return parameter(filter, kElementBytes) > 0 &&
         (compressor == kUncompressed || compressor == kWithLz4 || compressor == kWithZstd);
}

Stored without_checksum(Stored stored) {
  require_decodable(stored.size() >= kChecksumBytes);
  const Stored data = stored.first(stored.size() - kChecksumBytes);
  const uint32_t expected = fletcher32(data);
  if (std::memcmp(&expected, stored.data() + data.size(), kChecksumBytes) != 0)
    throw Damaged("a chunk has a wrong checksum");
  return data;
}

// The size, the size of a block, and then each block after its stored length. One that did not shrink is raw.
void undo_lz4(Stored stored, std::span<std::byte> to, Decoder& decoder) {
  require_decodable(take_big_endian(stored, 8) == to.size());
  const uint64_t block_bytes = take_big_endian(stored, 4);
  require_decodable(block_bytes > 0);
  for (uint64_t done = 0; done < to.size(); done += block_bytes) {
    const std::span<std::byte> block = to.subspan(done, std::min(block_bytes, to.size() - done));
    const Stored packed = take_front(stored, take_big_endian(stored, 4));
    if (packed.size() == block.size()) {
      std::memcpy(block.data(), packed.data(), block.size());
    } else {
      decoder.expand(Solver::kLz4, packed, block);
    }
  }
}

// Blocks are shuffled one by one, and framed as in the LZ4 filter if they are compressed. The elements past
// the last multiple of 8 follow as they are.
void undo_bitshuffle(const Filter& filter, Stored stored, std::span<std::byte> to, Decoder& decoder) {
  const uint64_t element_bytes = parameter(filter, kElementBytes);
  const uint32_t compressor = parameter(filter, kCompressor);
  uint64_t block = parameter(filter, kBlockElements);
  if (compressor != kUncompressed) {
    require_decodable(take_big_endian(stored, 8) == to.size());
    block = take_big_endian(stored, 4) / element_bytes;
  }
  if (block == 0) block = std::max<uint64_t>(128, 8192 / element_bytes / 8 * 8);
  require_decodable(block % 8 == 0 && to.size() % element_bytes == 0);
  for (uint64_t elements = 0; (elements = std::min(block, to.size() / element_bytes / 8 * 8)) > 0;) {
    const uint64_t bytes = elements * element_bytes;
    std::byte* spare = decoder.blocks.reserve(2 * bytes);
    Stored shuffled = take_front(stored, compressor == kUncompressed ? bytes : take_big_endian(stored, 4));
    if (compressor != kUncompressed) {
      decoder.expand(compressor == kWithLz4 ? Solver::kLz4 : Solver::kZstd, shuffled, {spare + bytes, bytes});
      shuffled = {spare + bytes, bytes};
    }
    unshuffle_bits(shuffled.data(), to.data(), elements, element_bytes, spare);
    to = to.subspan(bytes);
  }
  require_decodable(stored.size() == to.size());
  std::copy(stored.begin(), stored.end(), to.begin());
}

void undo(const Filter& filter, Stored stored, std::span<std::byte> to, Decoder& decoder) {
  if (filter.number == Filter::kDeflate) return decoder.expand(Solver::kDeflate, stored, to);
  if (filter.number == Filter::kZstd) return decoder.expand(Solver::kZstd, stored, to);
  if (filter.number == Filter::kLz4) return undo_lz4(stored, to, decoder);
  if (filter.number == Filter::kBitshuffle) return undo_bitshuffle(filter, stored, to, decoder);
  require_decodable(stored.size() == to.size());
  unshuffle_bytes(stored.data(), to.data(), to.size(), parameter(filter, 0));
}

}  // namespace

bool Filter::is_known(uint64_t number) {
  return (number >= kDeflate && number <= kFletcher32) || number == kLz4 || number == kBitshuffle ||
         number == kZstd;
}

// Between two compressors, the size would not be known.
bool can_undo(std::span<const Filter> filters) {
  return std::all_of(filters.begin(), filters.end(), is_understood) &&
         std::count_if(filters.begin(), filters.end(), compresses) <= 1;
}

void undo_filters(std::span<const Filter> filters, uint32_t skipped, Stored stored, std::span<std::byte> to,
                  Decoder& decoder) {
  const auto was_applied = [&](size_t i) { return (skipped >> i & 1) == 0; };
  size_t stage = 0;
  for (size_t i = filters.size(); i-- > 0;) {
    if (!was_applied(i)) continue;
    if (filters[i].number == Filter::kFletcher32) {
      stored = without_checksum(stored);
      continue;
    }
    uint64_t bytes = to.size();
    bool last = true;
    for (size_t earlier = 0; earlier < i; ++earlier) {
      if (!was_applied(earlier)) continue;
      last = false;
      if (filters[earlier].number == Filter::kFletcher32) bytes += kChecksumBytes;
    }
    if (!last && !compresses(filters[i])) bytes = stored.size();
    const std::span<std::byte> result =
        last ? to : std::span(decoder.stages[stage++ % 2].reserve(bytes + 1), bytes);
    undo(filters[i], stored, result, decoder);
    if (last) return;
    stored = result;
  }
  require_decodable(stored.size() == to.size());
  std::memcpy(to.data(), stored.data(), to.size());
}

}  // namespace sds
