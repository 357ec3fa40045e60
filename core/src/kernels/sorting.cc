#include "core/src/kernels/sorting.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <numeric>
#include <vector>

namespace sds {
namespace {

// One pass of a counting sort, on digits below `digits`.
template <class Digit>
void order_by_digit(const uint32_t* from, size_t count, size_t digits, const Digit& digit, uint32_t* to) {
  std::vector<uint32_t> starts(digits);
  for (size_t i = 0; i < count; ++i) ++starts[digit(i)];
  std::exclusive_scan(starts.begin(), starts.end(), starts.begin(), 0U);
  for (size_t i = 0; i < count; ++i) {
    const uint32_t position = from != nullptr ? from[i] : i;
    to[starts[digit(position)]++] = position;
  }
}

template <size_t kBytes>
void take_fixed(const std::byte* from, size_t stride, std::span<const uint32_t> positions, std::byte* to) {
  for (size_t i = 0; i < positions.size(); ++i)
    std::memcpy(to + i * kBytes, from + positions[i] * stride, kBytes);
}

}  // namespace

void find_buckets(std::span<const uint64_t> keys, uint64_t first_row, std::span<const Splitter> splitters,
                  uint16_t* buckets) {
  using Pair = unsigned __int128;
  std::vector<Pair> padded(std::bit_ceil(splitters.size() + 1), ~Pair{});
  std::transform(splitters.begin(), splitters.end(), padded.begin(),
                 [](auto& s) { return Pair{s.key} << 64 | s.row; });
  constexpr size_t kTogether = 8;  // searches without branches, which overlap
  for (size_t first = 0; first < keys.size(); first += kTogether) {
    const size_t count = std::min(kTogether, keys.size() - first);
    size_t below[kTogether] = {};
    for (size_t step = padded.size() / 2; step > 0; step /= 2) {
      for (size_t i = 0; i < count; ++i) {
        below[i] +=
            step * (padded[below[i] + step - 1] <= (Pair{keys[first + i]} << 64 | (first_row + first + i)));
      }
    }
    std::copy_n(below, count, buckets + first);
  }
}

void stable_order(std::span<const uint16_t> keys, uint32_t* order) {
  order_by_digit(
      nullptr, keys.size(), 1 << 16, [&](size_t i) { return keys[i]; }, order);
}

void stable_order(std::span<const uint64_t> keys, uint32_t* order) {
  if (keys.empty()) return;
  constexpr int kDigitBits = 11;
  const auto [least, most] = std::minmax_element(keys.begin(), keys.end());
  const uint64_t base = *least;
  const int passes = std::max<int>(1, (std::bit_width(*most - base) + kDigitBits - 1) / kDigitBits);
  std::vector<uint32_t> spare(keys.size());
  const uint32_t* from = nullptr;
  for (int pass = 0; pass < passes; ++pass) {
    uint32_t* to = (passes - pass) % 2 == 1 ? order : spare.data();
    const auto digit = [&](size_t i) {
      return (keys[i] - base) >> (pass * kDigitBits) & ((1 << kDigitBits) - 1);
    };
    order_by_digit(from, keys.size(), 1 << kDigitBits, digit, to);
    from = to;
  }
}

void take(const std::byte* from, size_t from_stride, std::span<const uint32_t> positions,
          size_t element_bytes, std::byte* to) {
  if (element_bytes == 1) return take_fixed<1>(from, from_stride, positions, to);
  if (element_bytes == 2) return take_fixed<2>(from, from_stride, positions, to);
  if (element_bytes == 4) return take_fixed<4>(from, from_stride, positions, to);
  if (element_bytes == 8) return take_fixed<8>(from, from_stride, positions, to);
  for (size_t i = 0; i < positions.size(); ++i)
    std::memcpy(to + i * element_bytes, from + positions[i] * from_stride, element_bytes);
}

}  // namespace sds
