#include <cstring>

#include "core/src/filters/filter.h"

namespace sds {
namespace {

uint32_t fletcher32(Bytes data) {
  constexpr size_t kBytesAtOnce = 1 << 20;  // keeps the sums within 64 bits
  // In ones' complement, only a sum of zeros is 0.
  const auto folded = [](uint64_t sum) { return sum == 0 ? 0 : (sum - 1) % 0xffff + 1; };
  uint64_t low = 0;
  uint64_t high = 0;
  while (!data.empty()) {
    const size_t bytes = std::min(data.size(), kBytesAtOnce);
    for (size_t at = 0; at + 1 < bytes; at += 2) {
      uint16_t word = 0;
      std::memcpy(&word, &data[at], sizeof word);
      high += low += __builtin_bswap16(word);
    }
    if (bytes % 2 != 0) high += low += std::to_integer<uint64_t>(data[bytes - 1]) << 8;
    low = folded(low);
    high = folded(high);
    data = data.subspan(bytes);
  }
  return high << 16 | low;
}

size_t check_fletcher32(FilterParameters /*none*/, Bytes stored, std::span<std::byte> /*to*/,
                        Decoder& /*decoder*/) {
  const uint32_t expected = fletcher32(take_front(stored, stored.size() - sizeof(uint32_t)));
  require_decodable(std::ranges::equal(stored, std::as_bytes(std::span(&expected, 1))));
  return 0;
}

const Registered<Filter> kFletcher32Filter({.number = Filter::kFletcher32,
                                            .undo = check_fletcher32,
                                            .checksum_bytes = sizeof(uint32_t)});

}  // namespace
}  // namespace sds
