#include "client/engine/netcdf/conversion.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>
#include <tuple>
#include <utility>

#include "core/src/parsers/netcdf3.h"

namespace sds::netcdf {
namespace {

constexpr int kTextType = 2;
constexpr int kLastType = std::size(kNetcdf3Types);
using Types = std::tuple<int8_t, int8_t, int16_t, int32_t, float, double, uint8_t, uint16_t, uint32_t,
                         int64_t, uint64_t>;

// The compiler vectorizes a loop of a fixed length, and so few values stay in the nearest cache.
constexpr size_t kBlockValues = 256;

uint16_t reversed(uint16_t word) { return __builtin_bswap16(word); }
uint32_t reversed(uint32_t word) { return __builtin_bswap32(word); }
uint64_t reversed(uint64_t word) { return __builtin_bswap64(word); }

template <class Word, size_t kCount>
[[gnu::always_inline]] inline void swap_words(const std::byte* from, std::byte* to) {
  Word words[kCount];
  std::memcpy(words, from, sizeof words);
  for (Word& word : words) word = reversed(word);
  std::memcpy(to, words, sizeof words);
}

template <class Word>
[[gnu::always_inline]] inline void swap_words(const std::byte* from, std::byte* to, size_t bytes) {
  constexpr size_t kVectorBytes = 16;
  size_t done = 0;
  for (; done + kVectorBytes <= bytes; done += kVectorBytes)
    swap_words<Word, kVectorBytes / sizeof(Word)>(from + done, to + done);
  for (; done < bytes; done += sizeof(Word)) swap_words<Word, 1>(from + done, to + done);
}

#ifdef __x86_64__
[[gnu::target_clones("ssse3", "default")]]  // which can shuffle bytes
#endif
void to_native_order(const std::byte* from, std::byte* to, size_t count, size_t value_bytes) {
  const size_t bytes = count * value_bytes;
  if (value_bytes == 1 || std::endian::native == std::endian::big) {
    if (from != to) std::memcpy(to, from, bytes);
  } else if (value_bytes == 2) {
    swap_words<uint16_t>(from, to, bytes);
  } else if (value_bytes == 4) {
    swap_words<uint32_t>(from, to, bytes);
  } else {
    swap_words<uint64_t>(from, to, bytes);
  }
}

// Only what every version of libnetcdf converts by a plain cast.
template <class To, class From>
bool is_in_range(From value) {
  using Limits = std::numeric_limits<To>;
  if constexpr (std::is_floating_point_v<To>) {
    return std::is_integral_v<From> || sizeof(From) <= sizeof(To) || !(std::abs(1.0 * value) > Limits::max());
  } else if constexpr (std::is_integral_v<From>) {
    return std::in_range<To>(value);
  } else {
    constexpr auto kMost = static_cast<double>(Limits::max());  // rounded up, if it has 64 bits
    return value >= static_cast<double>(Limits::min()) && (sizeof(To) < 8 ? value <= kMost : value < kMost);
  }
}

template <class From, class To>
bool convert_block(const std::byte* from, std::byte* to, size_t count) {
  From stored[kBlockValues];
  To converted[kBlockValues];
  to_native_order(from, reinterpret_cast<std::byte*>(stored), count, sizeof(From));
  std::fill(stored + count, stored + kBlockValues, 0);
  unsigned outside = 0;
  for (const From value : stored) outside += is_in_range<To>(value) ? 0 : 1;
  if (outside > 0) return false;
  // NOLINTNEXTLINE(bugprone-signed-char-misuse): NC_BYTE is a number
  for (size_t i = 0; i < kBlockValues; ++i) converted[i] = static_cast<To>(stored[i]);
  std::memcpy(to, converted, count * sizeof(To));
  return true;
}

template <size_t... kPairs>
constexpr auto block_converters(std::index_sequence<kPairs...> /*pairs*/) {
  return std::array{convert_block<std::tuple_element_t<kPairs / kLastType, Types>,
                                  std::tuple_element_t<kPairs % kLastType, Types>>...};
}

}  // namespace

std::string_view dtype_of(int type) { return type > 0 && type <= kLastType ? kNetcdf3Types[type - 1] : ""; }

size_t bytes_of(int type) { return dtype_of(type)[3] - '0'; }

bool is_convertible(int stored_type, int memory_type) {
  return !dtype_of(memory_type).empty() && (stored_type == kTextType) == (memory_type == kTextType);
}

bool converts_in_place(int stored_type, int memory_type) {
  return stored_type == memory_type ||
         (dtype_of(memory_type)[2] == 'f' && bytes_of(memory_type) >= bytes_of(stored_type));
}

bool convert(int stored_type, const std::byte* from, int memory_type, std::byte* to, size_t count) {
  if (stored_type == memory_type) return to_native_order(from, to, count, bytes_of(stored_type)), true;
  static constexpr auto kConverters =
      block_converters(std::make_index_sequence<size_t{kLastType} * kLastType>());
  const auto block = kConverters[(stored_type - 1) * kLastType + memory_type - 1];
  const size_t from_bytes = bytes_of(stored_type);
  const size_t to_bytes = bytes_of(memory_type);
  for (size_t done = 0; done < count; done += kBlockValues) {
    if (!block(from + done * from_bytes, to + done * to_bytes, std::min(kBlockValues, count - done)))
      return false;
  }
  return true;
}

}  // namespace sds::netcdf
