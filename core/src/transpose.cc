// Highway compiles this file once per instruction set. The choice among them is made below and not by
// libhwy, which would be one more shared library in the user's process.
#include "core/src/transpose.h"

#include <algorithm>
#include <cstdint>
#include <cstring>

#define HWY_DISABLED_TARGETS \
  (HWY_SSE4 | HWY_AVX3 | HWY_AVX3_DL | HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128)
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/src/transpose.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace sds::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

HWY_INLINE void transpose_slowly(const std::byte* from, size_t from_pitch, std::byte* to, size_t to_pitch,
                                 size_t rows, size_t columns, size_t element_bytes) {
  if (rows >= columns) {
    for (size_t c = 0; c < columns; ++c) {
      gather(from + c * element_bytes, from_pitch, to + c * to_pitch, element_bytes, rows, element_bytes);
    }
  } else {
    for (size_t r = 0; r < rows; ++r) {
      gather(from + r * from_pitch, element_bytes, to + r * element_bytes, to_pitch, columns, element_bytes);
    }
  }
}

#if HWY_TARGET != HWY_SCALAR

constexpr size_t kHalves = HWY_TARGET == HWY_AVX2 ? 2 : 1;  // 128-bit blocks in a vector

// Transposes kHalves squares of 16 bytes a side that lie below each other, one in each half of the vectors.
template <class Lane, size_t kSide>
HWY_INLINE void transpose_in_registers(const std::byte* from, size_t from_pitch, std::byte* to,
                                       size_t to_pitch) {
  const hn::Full128<Lane> half;
  const hn::FixedTag<Lane, kHalves * 16 / sizeof(Lane)> whole;
  const auto load = [&](size_t row) HWY_ATTR {
    return hn::LoadU(half, reinterpret_cast<const Lane*>(from + row * from_pitch));
  };
  hn::Vec<decltype(whole)> rows[kSide];
  hn::Vec<decltype(whole)> mixed[kSide];
#pragma GCC unroll 16
  for (size_t i = 0; i < kSide; ++i) {
#if HWY_TARGET == HWY_AVX2
    rows[i] = hn::Combine(whole, load(i + kSide), load(i));
#else
    rows[i] = load(i);
#endif
  }
  // Each perfect shuffle rotates the bits of (row, column) by one.
#pragma GCC unroll 4
  for (size_t round = 1; round < kSide; round *= 2) {
#pragma GCC unroll 8
    for (size_t i = 0; i < kSide / 2; ++i) {
      mixed[2 * i] = hn::InterleaveLower(whole, rows[i], rows[i + kSide / 2]);
      mixed[2 * i + 1] = hn::InterleaveUpper(whole, rows[i], rows[i + kSide / 2]);
    }
#pragma GCC unroll 16
    for (size_t i = 0; i < kSide; ++i) rows[i] = mixed[i];
  }
#pragma GCC unroll 16
  for (size_t i = 0; i < kSide; ++i) hn::StoreU(rows[i], whole, reinterpret_cast<Lane*>(to + i * to_pitch));
}

template <class Lane, size_t kBytes>
HWY_INLINE void transpose_vectors(const std::byte* from, size_t from_pitch, std::byte* to, size_t to_pitch,
                                  size_t rows, size_t columns) {
  constexpr size_t kSide = 16 / kBytes;
  const size_t even_rows = rows - rows % (kSide * kHalves);
  const size_t even_columns = columns - columns % kSide;
  for (size_t c = 0; c < even_columns; c += kSide) {
    for (size_t r = 0; r < even_rows; r += kSide * kHalves) {
      transpose_in_registers<Lane, kSide>(from + r * from_pitch + c * kBytes, from_pitch,
                                          to + c * to_pitch + r * kBytes, to_pitch);
    }
  }
  transpose_slowly(from + even_columns * kBytes, from_pitch, to + even_columns * to_pitch, to_pitch, rows,
                   columns - even_columns, kBytes);
  transpose_slowly(from + even_rows * from_pitch, from_pitch, to + even_rows * kBytes, to_pitch,
                   rows - even_rows, even_columns, kBytes);
}

#endif

// For a block that fits in the first-level cache.
void transpose_block(const std::byte* from, size_t from_pitch, std::byte* to, size_t to_pitch, size_t rows,
                     size_t columns, size_t element_bytes) {
  switch (element_bytes) {
#if HWY_TARGET != HWY_SCALAR
    case 1:
      return transpose_vectors<uint8_t, 1>(from, from_pitch, to, to_pitch, rows, columns);
    case 2:
      return transpose_vectors<uint16_t, 2>(from, from_pitch, to, to_pitch, rows, columns);
    case 4:
      return transpose_vectors<uint32_t, 4>(from, from_pitch, to, to_pitch, rows, columns);
    case 8:
      return transpose_vectors<uint64_t, 8>(from, from_pitch, to, to_pitch, rows, columns);
    case 16:
      return transpose_vectors<uint64_t, 16>(from, from_pitch, to, to_pitch, rows, columns);
#endif
    default:
      return transpose_slowly(from, from_pitch, to, to_pitch, rows, columns, element_bytes);
  }
}

}  // namespace sds::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sds {
namespace {

struct Kernel {
  decltype(&HWY_STATIC_DISPATCH(transpose_block)) run;
  int64_t target;
};

Kernel best_kernel() {
#if HWY_TARGETS & HWY_AVX2
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi2")) {
    return {HWY_CHOOSE_AVX2(transpose_block), HWY_AVX2};
  }
#endif
#if HWY_TARGETS & HWY_SSSE3
  if (__builtin_cpu_supports("ssse3")) return {HWY_CHOOSE_SSSE3(transpose_block), HWY_SSSE3};
#endif
  return {&HWY_STATIC_DISPATCH(transpose_block), HWY_STATIC_TARGET};
}

template <size_t kBytes>
void gather_fixed(const std::byte* from, size_t from_stride, std::byte* to, size_t to_stride, size_t count) {
  for (size_t i = 0; i < count; ++i) std::memcpy(to + i * to_stride, from + i * from_stride, kBytes);
}

}  // namespace

void gather(const std::byte* from, size_t from_stride, std::byte* to, size_t to_stride, size_t count,
            size_t element_bytes) {
  switch (element_bytes) {
    case 1:
      return gather_fixed<1>(from, from_stride, to, to_stride, count);
    case 2:
      return gather_fixed<2>(from, from_stride, to, to_stride, count);
    case 4:
      return gather_fixed<4>(from, from_stride, to, to_stride, count);
    case 8:
      return gather_fixed<8>(from, from_stride, to, to_stride, count);
    case 16:
      return gather_fixed<16>(from, from_stride, to, to_stride, count);
    default:
      for (size_t i = 0; i < count; ++i)
        std::memcpy(to + i * to_stride, from + i * from_stride, element_bytes);
  }
}

void transpose(const std::byte* from, size_t from_pitch, std::byte* to, size_t to_pitch, size_t rows,
               size_t columns, size_t element_bytes) {
  const auto run = best_kernel().run;
  // A block covers whole cache lines on both sides, so each line is fetched once.
  const size_t side = std::max<size_t>(32, 64 / element_bytes);
  for (size_t c = 0; c < columns; c += side) {
    for (size_t r = 0; r < rows; r += side) {
      run(from + r * from_pitch + c * element_bytes, from_pitch, to + c * to_pitch + r * element_bytes,
          to_pitch, std::min(side, rows - r), std::min(side, columns - c), element_bytes);
    }
  }
}

const char* simd_target() { return hwy::TargetName(best_kernel().target); }

}  // namespace sds
#endif
