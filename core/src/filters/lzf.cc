// liblzf comes only as a shared library, which could not be hidden from the program, and is half as fast.
#include <array>
#include <cstring>

#include "core/src/filters/filter.h"

namespace sds {
namespace {

constexpr size_t kWord = sizeof(uint64_t);
constexpr size_t kLongestLiteral = 32;
constexpr size_t kLongestMatch = 264;

// Repeats the first few bytes of a word all over it.
struct Repetition {
  uint64_t mask;
  uint64_t multiplier;
  size_t whole_bytes;  // of the repeats that fit
};

// By how many bytes are repeated.
constexpr auto kRepetitions = [] {
  std::array<Repetition, kWord + 1> all{};
  for (size_t period = 1; period <= kWord; ++period) {
    all[period] = {UINT64_MAX >> (64 - 8 * period), 0, kWord / period * period};
    for (size_t at = 0; at < kWord; at += period) all[period].multiplier |= uint64_t{1} << 8 * at;
  }
  return all;
}();

// It writes whole words. Most matches are short, and take no branch on whether they overlap their source.
void copy_match_by_words(std::byte* to, size_t distance, size_t length) {
  const Repetition& repetition = kRepetitions[std::min(distance, kWord)];
  uint64_t word = 0;
  std::memcpy(&word, to - distance, kWord);
  word = (word & repetition.mask) * repetition.multiplier;
  std::memcpy(to, &word, kWord);
  if (length <= kWord) return;
  for (size_t at = repetition.whole_bytes; at < length; at += repetition.whole_bytes) {
    if (distance > kWord) std::memcpy(&word, to + at - distance, kWord);
    std::memcpy(to + at, &word, kWord);
  }
}

struct LzfStream {
  const std::byte* next;
  const std::byte* const end;
  const std::span<std::byte> to;
  size_t filled = 0;

  bool has_slack() const {
    return static_cast<size_t>(end - next) > kLongestLiteral && filled + kLongestMatch + kWord <= to.size();
  }

  // A byte under 32 counts the literal bytes that follow, less one. Any other begins a match: 3 bits of its
  // length, a byte more of that if all are set, and 13 bits of its distance.
  template <bool kHasSlack>
  void decode_one() {
    const auto take = [&] {
      if (!kHasSlack) require_decodable(next < end);
      return std::to_integer<size_t>(*next++);
    };
    std::byte* const place = to.data() + filled;
    const size_t control = take();
    if (control < kLongestLiteral) {
      const size_t length = control + 1;
      if (!kHasSlack) require_decodable(length <= std::min<size_t>(end - next, to.size() - filled));
      std::memcpy(place, next, kHasSlack ? kLongestLiteral : length);
      next += length;
      filled += length;
      return;
    }
    const size_t length = 2 + (control >> 5) + (control >> 5 == 7 ? take() : 0);
    const size_t distance = 1 + ((control & 31) << 8 | take());
    if (distance > filled || (!kHasSlack && length > to.size() - filled)) require_decodable(false);
    if (kHasSlack) copy_match_by_words(place, distance, length);
    for (size_t at = 0; !kHasSlack && at < length; ++at) place[at] = *(place + at - distance);
    filled += length;
  }
};

size_t undo_lzf(FilterParameters /*versions and size*/, Bytes stored, std::span<std::byte> to,
                Decoder& /*decoder*/) {
  LzfStream stream{stored.data(), stored.data() + stored.size(), to};
  while (stream.has_slack()) stream.decode_one<true>();
  while (stream.next < stream.end) stream.decode_one<false>();
  return stream.filled;
}

const Registered<Filter> kLzfFilter({32000, undo_lzf});

}  // namespace
}  // namespace sds
