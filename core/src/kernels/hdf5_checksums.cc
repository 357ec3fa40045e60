#include "core/src/kernels/hdf5_checksums.h"

#include <algorithm>
#include <bit>
#include <cstring>

namespace sds {

uint32_t lookup3(std::span<const std::byte> data) {
  const uint32_t seed = 0xdeadbeef + static_cast<uint32_t>(data.size());
  uint32_t state[3] = {seed, seed, seed};
  while (!data.empty()) {
    uint32_t words[3] = {};
    const size_t taken = std::min(data.size(), sizeof words);
    std::memcpy(words, data.data(), taken);
    data = data.subspan(taken);
    for (int i = 0; i < 3; ++i) state[i] += words[i];
    int round = 0;
    if (data.empty()) {
      for (const int bits : {14, 11, 25, 16, 4, 14, 24}) {
        const uint32_t other = state[++round % 3];
        state[(round + 1) % 3] = (state[(round + 1) % 3] ^ other) - std::rotl(other, bits);
      }
    } else {
      for (const int bits : {4, 6, 8, 16, 19, 4}) {
        uint32_t& other = state[(round + 2) % 3];
        state[round % 3] = (state[round % 3] - other) ^ std::rotl(other, bits);
        other += state[++round % 3];
      }
    }
  }
  return state[2];
}

uint32_t fletcher32(std::span<const std::byte> data) {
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

}  // namespace sds
