#include "core/src/codecs/lanes.h"

#include <cstring>
#include <functional>
#include <numeric>

namespace sds {
namespace {

// A tile may be decoded straight into the caller's buffer, whatever its alignment and type.
template <class Word>
struct [[gnu::packed, gnu::may_alias]] Lane {
  Word value;
};

template <class Use>
void with_lanes(const Lanes& lanes, std::byte* data, const Use& use) {
  if (lanes.width == 1) use(reinterpret_cast<Lane<uint8_t>*>(data), uint8_t{});
  if (lanes.width == 2) use(reinterpret_cast<Lane<uint16_t>*>(data), uint16_t{});
  if (lanes.width == 4) use(reinterpret_cast<Lane<uint32_t>*>(data), uint32_t{});
  if (lanes.width == 8) use(reinterpret_cast<Lane<uint64_t>*>(data), uint64_t{});
}

template <class Word>
void swap_bytes(Lane<Word>* data, uint64_t count) {
  for (uint64_t i = 0; i < count; ++i)
    data[i].value = __builtin_bswap64(data[i].value) >> (64 - 8 * sizeof(Word));
}

// Calls `along(first, stride, length)` for each stretch of lanes in which neighbours on a chosen axis are
// `stride` apart.
template <class Along>
void for_each_stretch(uint32_t axes, const Lanes& lanes, const Along& along) {
  uint64_t length = lanes.count;
  for (size_t axis = 0; axis < lanes.extents.size(); ++axis) {
    const uint64_t stride = length / lanes.extents[axis];
    for (uint64_t first = 0; (axes >> axis & 1) != 0 && stride < length && first < lanes.count;
         first += length)
      along(first, stride, length);
    length = stride;
  }
}

template <class Word, class Operation>
void take_differences(uint32_t axes, const Lanes& lanes, Lane<Word>* data, Operation subtract) {
  for_each_stretch(axes, lanes, [=](uint64_t first, uint64_t stride, uint64_t length) {
    Lane<Word>* lane = data + first;
    for (uint64_t i = length; i-- > stride;)
      lane[i].value = subtract(Word{lane[i].value}, Word{lane[i - stride].value});
  });
}

template <class Word, class Operation>
void take_sums(uint32_t axes, const Lanes& lanes, Lane<Word>* data, Operation add) {
  for_each_stretch(axes, lanes, [=](uint64_t first, uint64_t stride, uint64_t length) {
    Lane<Word>* lane = data + first;
    if (stride == 1) {  // keeps the sum in a register
      Word sum = 0;
      for (uint64_t i = 0; i < length; ++i) lane[i].value = sum = add(sum, Word{lane[i].value});
    } else {
      for (uint64_t i = stride; i < length; ++i)
        lane[i].value = add(Word{lane[i].value}, Word{lane[i - stride].value});
    }
  });
}

}  // namespace

Lanes::Lanes(const Dims& size, const Dims& order, uint64_t element_bytes)
    : width(std::gcd<uint64_t>(element_bytes, 8)), count(product(size) * (element_bytes / width)) {
  for (uint64_t axis : order) extents.push_back(size[axis]);
}

void predict_lanes(const Predictor& predictor, const Lanes& lanes, std::byte* data) {
  with_lanes(lanes, data, [&, count = lanes.count]<class Word>(Lane<Word>* lane, Word) {
    if (predictor.swapped) swap_bytes(lane, count);
    if (predictor.use_xor) return take_differences(predictor.axes, lanes, lane, std::bit_xor<Word>());
    take_differences(predictor.axes, lanes, lane, std::minus<Word>());
    // Zigzag: small differences of either sign get leading zeros.
    for (uint64_t i = 0, end = predictor.axes != 0 ? count : 0; i < end; ++i) {
      const Word value = lane[i].value;
      lane[i].value = value << 1 ^ -static_cast<Word>(value >> (8 * sizeof(Word) - 1));
    }
  });
}

void restore_lanes(const Predictor& predictor, const Lanes& lanes, std::byte* data) {
  with_lanes(lanes, data, [&, count = lanes.count]<class Word>(Lane<Word>* lane, Word) {
    if (predictor.use_xor) {
      take_sums(predictor.axes, lanes, lane, std::bit_xor<Word>());
    } else if (predictor.axes != 0) {
      for (uint64_t i = 0, end = count; i < end; ++i)
        lane[i].value = lane[i].value >> 1 ^ -static_cast<Word>(lane[i].value & 1);
      take_sums(predictor.axes, lanes, lane, std::plus<Word>());
    }
    if (predictor.swapped) swap_bytes(lane, count);
  });
}

std::optional<uint64_t> constant_lane(const Lanes& lanes, const std::byte* data) {
  if (std::memcmp(data, data + lanes.width, lanes.bytes() - lanes.width) != 0) return std::nullopt;
  uint64_t value = 0;
  std::memcpy(&value, data, lanes.width);
  return value;
}

void fill_lanes(uint64_t value, const Lanes& lanes, std::byte* data) {
  with_lanes(lanes, data, [&]<class Word>(Lane<Word>* lane, Word) {
    std::fill_n(lane, lanes.count, Lane<Word>{static_cast<Word>(value)});
  });
}

}  // namespace sds
