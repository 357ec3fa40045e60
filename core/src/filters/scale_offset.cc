// Each element is stored as its distance from the chunk's minimum, in as few bits as the chunk needs. Floats
// are first multiplied by a power of ten, and rounded. The filter is a part of HDF5, and has no library.
#include <array>
#include <bit>
#include <cmath>
#include <cstring>

#include "core/src/filters/filter.h"

namespace sds {
namespace {

// The filter's parameters.
struct Scaling {
  enum : uint32_t { kDecimal = 0, kInteger = 2 };

  uint32_t method;
  int32_t factor;  // the power of ten; for integers, the bits that the writer asked for, or 0
  uint32_t elements;
  uint32_t is_float;
  uint32_t element_bytes;
  uint32_t is_signed;
  uint32_t is_big_endian;
  uint32_t has_fill_value;  // which the highest code then stands for
  uint64_t fill_value;

  static Scaling of(FilterParameters parameters) {
    Scaling scaling{};
    std::memcpy(&scaling, parameters.data(), sizeof scaling);
    return scaling;
  }
  int32_t element_bits() const { return static_cast<int32_t>(8 * element_bytes); }
};

constexpr size_t kScalingParameters = 20;

bool accepts_scale_offset(FilterParameters parameters) {
  if (parameters.size() != kScalingParameters) return false;
  const Scaling scaling = Scaling::of(parameters);
  if ((scaling.is_float | scaling.is_signed | scaling.is_big_endian | scaling.has_fill_value) > 1 ||
      !std::has_single_bit(scaling.element_bytes) || scaling.element_bytes > 8)
    return false;
  return scaling.is_float != 0
             ? scaling.method == Scaling::kDecimal && scaling.element_bytes >= 4
             : scaling.method == Scaling::kInteger && scaling.factor <= scaling.element_bits();
}

// Codes of so many bits, packed with the most significant bit first.
struct PackedCodes {
  Bytes packed;
  uint64_t bits;

  // Reads nine bytes.
  uint64_t at(const std::byte* from, uint64_t bit) const {
    uint64_t word = 0;
    std::memcpy(&word, from + bit / 8, sizeof word);
    word = __builtin_bswap64(word) << bit % 8;
    if (bits > 56) word |= std::to_integer<uint64_t>(from[bit / 8 + 8]) >> (8 - bit % 8);
    return word >> 1 >> (63 - bits);
  }

  template <class Take>
  void for_each(uint64_t count, const Take& take) const {
    constexpr size_t kTailBytes = 8;  // are read from a copy, which has room after them
    const size_t head_bytes = packed.size() - std::min(packed.size(), kTailBytes);
    std::array<std::byte, 2 * kTailBytes + 1> tail{};
    std::ranges::copy(packed.subspan(head_bytes), tail.begin());
    uint64_t i = 0;
    for (; i < count && i * bits < 8 * head_bytes; ++i) take(i, at(packed.data(), i * bits));
    for (; i < count; ++i) take(i, at(tail.data(), i * bits - 8 * head_bytes));
  }
};

// `Word` is the unsigned integer of an element's size, and `restore` makes one from a code.
template <class Word, class Restore>
void restore_words(const Scaling scaling, const PackedCodes codes, std::byte* to, const Restore restore) {
  const uint64_t fill_code = scaling.has_fill_value != 0 ? (uint64_t{1} << codes.bits) - 1 : UINT64_MAX;
  codes.for_each(scaling.elements, [=](uint64_t i, uint64_t code) {
    const uint64_t is_fill =
        -static_cast<uint64_t>(code == fill_code);  // a branch would often be mispredicted
    uint64_t word = (scaling.fill_value & is_fill) | (restore(code) & ~is_fill);
    if (scaling.is_big_endian != 0) word = __builtin_bswap64(word) >> (64 - 8 * sizeof(Word));
    std::memcpy(to + i * sizeof(Word), &word, sizeof(Word));
  });
}

// In HDF5's precision and order of operations.
template <class Float, class Word>
void restore_floats(const Scaling& scaling, const PackedCodes& codes, uint64_t minimum, std::byte* to) {
  const Float divisor = std::pow(Float{10}, static_cast<Float>(scaling.factor));
  const auto offset = std::bit_cast<Float>(static_cast<Word>(minimum));
  restore_words<Word>(scaling, codes, to, [=](uint64_t code) {
    return std::bit_cast<Word>(static_cast<Float>(static_cast<int64_t>(code)) / divisor + offset);
  });
}

// The bits of a code, the size of the minimum, the minimum in a field of 16 bytes, and the codes.
size_t undo_scale_offset(FilterParameters parameters, Bytes stored, std::span<std::byte> to,
                         Decoder& /*decoder*/) {
  const Scaling scaling = Scaling::of(parameters);
  to = room_for(uint64_t{scaling.elements} * scaling.element_bytes, to);
  if (scaling.is_float == 0 && scaling.factor == scaling.element_bits()) {  // the filter did nothing
    std::ranges::copy(take_front(stored, to.size()), to.begin());
    return to.size();
  }
  const uint64_t bits = take_little_endian(stored, 4);
  // Some versions of HDF5, such as 1.14.6, refuse a chunk that kept all its bits.
  require_decodable(bits < 8 * uint64_t{scaling.element_bytes} && take_little_endian(stored, 1) == 8);
  const uint64_t minimum = take_little_endian(stored, 8);
  take_front(stored, 8);
  const PackedCodes codes{take_front(stored, scaling.elements * bits / 8 + 1), bits};

  const auto add_minimum = [=](uint64_t code) { return code + minimum; };
  if (scaling.is_float != 0) {
    scaling.element_bytes == 4 ? restore_floats<float, uint32_t>(scaling, codes, minimum, to.data())
                               : restore_floats<double, uint64_t>(scaling, codes, minimum, to.data());
  } else if (scaling.element_bytes == 1) {
    restore_words<uint8_t>(scaling, codes, to.data(), add_minimum);
  } else if (scaling.element_bytes == 2) {
    restore_words<uint16_t>(scaling, codes, to.data(), add_minimum);
  } else if (scaling.element_bytes == 4) {
    restore_words<uint32_t>(scaling, codes, to.data(), add_minimum);
  } else {
    restore_words<uint64_t>(scaling, codes, to.data(), add_minimum);
  }
  return to.size();
}

const Registered<Filter> kScaleOffsetFilter({6, undo_scale_offset, accepts_scale_offset});

}  // namespace
}  // namespace sds
