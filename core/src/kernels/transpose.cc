// Highway compiles this file once per instruction set. The choice among them is made below and not by
// libhwy, which would be one more shared library in the user's process.
#include "core/src/kernels/transpose.h"

#include <algorithm>
#include <cstdint>
#include <cstring>

#define HWY_DISABLED_TARGETS \
  (HWY_SSE4 | HWY_AVX3 | HWY_AVX3_DL | HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128)
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/src/kernels/transpose.cc"
#include <hwy/cache_control.h>
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace sds::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

// Takes records apart into fields that lie `pitch` bytes from each other, or puts them together.
using Weave = void (*)(const std::byte* from, std::byte* to, size_t pitch, size_t records);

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
constexpr size_t kLineBytes = 64;
constexpr size_t kPrefetchBytes = 2048;
constexpr size_t kStreamBytes = 8 << 20;  // so much output would only flush the caches

template <class Lane>
using Whole = hn::FixedTag<Lane, kHalves * 16 / sizeof(Lane)>;

template <class Lane>
HWY_INLINE hn::Vec<Whole<Lane>> load_halves(const std::byte* lower, [[maybe_unused]] const std::byte* upper) {
  const hn::Full128<Lane> half;
  const auto first = hn::LoadU(half, reinterpret_cast<const Lane*>(lower));
#if HWY_TARGET == HWY_AVX2
  return hn::Combine(Whole<Lane>(), hn::LoadU(half, reinterpret_cast<const Lane*>(upper)), first);
#else
  return first;
#endif
}

// Each perfect shuffle rotates the bits of (vector, lane) left by one, in each half of the vectors.
template <class Lane, size_t kCount, size_t kRotation>
HWY_INLINE void shuffle(hn::Vec<Whole<Lane>>* vectors) {
  hn::Vec<Whole<Lane>> mixed[kCount];
#pragma GCC unroll 4
  for (size_t round = 1; round < kRotation; round *= 2) {
#pragma GCC unroll 8
    for (size_t i = 0; i < kCount / 2; ++i) {
      mixed[2 * i] = hn::InterleaveLower(Whole<Lane>(), vectors[i], vectors[i + kCount / 2]);
      mixed[2 * i + 1] = hn::InterleaveUpper(Whole<Lane>(), vectors[i], vectors[i + kCount / 2]);
    }
#pragma GCC unroll 16
    for (size_t i = 0; i < kCount; ++i) vectors[i] = mixed[i];
  }
}

// Transposes kHalves squares of 16 bytes a side that lie below each other, one in each half of the vectors.
template <class Lane, size_t kSide>
HWY_INLINE void transpose_in_registers(const std::byte* from, size_t from_pitch, std::byte* to,
                                       size_t to_pitch) {
  hn::Vec<Whole<Lane>> rows[kSide];
#pragma GCC unroll 16
  for (size_t i = 0; i < kSide; ++i)
    rows[i] = load_halves<Lane>(from + i * from_pitch, from + (i + kSide) * from_pitch);
  shuffle<Lane, kSide, kSide>(rows);
#pragma GCC unroll 16
  for (size_t i = 0; i < kSide; ++i)
    hn::StoreU(rows[i], Whole<Lane>(), reinterpret_cast<Lane*>(to + i * to_pitch));
}

// Schendel's deinterleaving: takes as many records as make one cache line of each field, and writes whole
// lines.
template <class Lane, size_t kFields, bool kStream>
HWY_INLINE void deinterleave_lines(const std::byte* from, std::byte* to, size_t pitch, size_t lines) {
  constexpr size_t kVectorBytes = 16 * kHalves;
  for (; lines > 0; --lines, from += kFields * kLineBytes, to += kLineBytes) {
    hn::Vec<Whole<Lane>> parts[kLineBytes / kVectorBytes][kFields];
#pragma GCC unroll 16
    for (size_t f = 0; f < kFields; ++f) __builtin_prefetch(from + kPrefetchBytes + f * kLineBytes);
#pragma GCC unroll 4
    for (size_t part = 0; part < kLineBytes / kVectorBytes; ++part) {
      const std::byte* records = from + part * kFields * kVectorBytes;
#pragma GCC unroll 16
      for (size_t f = 0; f < kFields; ++f)
        parts[part][f] = load_halves<Lane>(records + 16 * f, records + 16 * (kFields + f));
      shuffle<Lane, kFields, 16 / sizeof(Lane)>(parts[part]);
    }
#pragma GCC unroll 16
    for (size_t f = 0; f < kFields; ++f) {
#pragma GCC unroll 4
      for (size_t part = 0; part < kLineBytes / kVectorBytes; ++part) {
        auto* place = reinterpret_cast<Lane*>(to + f * pitch + part * kVectorBytes);
        kStream ? hn::Stream(parts[part][f], Whole<Lane>(), place)
                : hn::StoreU(parts[part][f], Whole<Lane>(), place);
      }
    }
  }
}

template <class Lane, size_t kFields>
void deinterleave(const std::byte* from, std::byte* to, size_t pitch, size_t records) {
  constexpr size_t kBytes = sizeof(Lane);
  const auto address = reinterpret_cast<uintptr_t>(to);
  const bool stream =
      records * kFields * kBytes >= kStreamBytes && pitch % kLineBytes == 0 && address % kBytes == 0;
  const size_t head = stream ? -address % kLineBytes / kBytes : 0;
  const size_t lines = (records - head) * kBytes / kLineBytes;
  const size_t done = head + lines * kLineBytes / kBytes;
  transpose_slowly(from, kFields * kBytes, to, pitch, head, kFields, kBytes);
  if (stream) {
    deinterleave_lines<Lane, kFields, true>(from + head * kFields * kBytes, to + head * kBytes, pitch, lines);
    hwy::FlushStream();
  } else {
    deinterleave_lines<Lane, kFields, false>(from, to, pitch, lines);
  }
  transpose_slowly(from + done * kFields * kBytes, kFields * kBytes, to + done * kBytes, pitch,
                   records - done, kFields, kBytes);
}

template <class Lane, size_t kFields>
void interleave(const std::byte* from, std::byte* to, size_t pitch, size_t records) {
  constexpr size_t kBytes = sizeof(Lane);
  constexpr size_t kStep = 16 * kHalves / kBytes;
  const hn::Full128<Lane> half;
  size_t done = 0;
  for (; done + kStep <= records; done += kStep) {
    hn::Vec<Whole<Lane>> fields[kFields];
#pragma GCC unroll 16
    for (size_t f = 0; f < kFields; ++f)
      fields[f] = hn::LoadU(Whole<Lane>(), reinterpret_cast<const Lane*>(from + f * pitch) + done);
    shuffle<Lane, kFields, kFields>(fields);
    Lane* place = reinterpret_cast<Lane*>(to) + done * kFields;
#pragma GCC unroll 16
    for (size_t f = 0; f < kFields; ++f) {
#if HWY_TARGET == HWY_AVX2
      hn::StoreU(hn::LowerHalf(half, fields[f]), half, place + f * 16 / kBytes);
      hn::StoreU(hn::UpperHalf(half, fields[f]), half, place + (kFields + f) * 16 / kBytes);
#else
      hn::StoreU(fields[f], half, place + f * 16 / kBytes);
#endif
    }
  }
  transpose_slowly(from + done * kBytes, pitch, to + done * kFields * kBytes, kFields * kBytes, kFields,
                   records - done, kBytes);
}

template <class Lane, size_t kFields = 16>
Weave weave_of(size_t fields, bool apart) {
  if (fields == kFields) return apart ? deinterleave<Lane, kFields> : interleave<Lane, kFields>;
  if constexpr (kFields > 2) return weave_of<Lane, kFields / 2>(fields, apart);
  return nullptr;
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

// Null unless there are 2, 4, 8 or 16 fields of 1, 2, 4 or 8 bytes.
Weave find_weave([[maybe_unused]] size_t fields, [[maybe_unused]] size_t element_bytes,
                 [[maybe_unused]] bool apart) {
#if HWY_TARGET != HWY_SCALAR
  if (element_bytes == 1) return weave_of<uint8_t>(fields, apart);
  if (element_bytes == 2) return weave_of<uint16_t>(fields, apart);
  if (element_bytes == 4) return weave_of<uint32_t>(fields, apart);
  if (element_bytes == 8) return weave_of<uint64_t>(fields, apart);
#endif
  return nullptr;
}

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
  decltype(&HWY_STATIC_DISPATCH(find_weave)) find_weave;
  int64_t target;
};

Kernel best_kernel() {
#if HWY_TARGETS & HWY_AVX2
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi2")) {
    return {HWY_CHOOSE_AVX2(transpose_block), HWY_CHOOSE_AVX2(find_weave), HWY_AVX2};
  }
#endif
#if HWY_TARGETS & HWY_SSSE3
  if (__builtin_cpu_supports("ssse3"))
    return {HWY_CHOOSE_SSSE3(transpose_block), HWY_CHOOSE_SSSE3(find_weave), HWY_SSSE3};
#endif
  return {&HWY_STATIC_DISPATCH(transpose_block), &HWY_STATIC_DISPATCH(find_weave), HWY_STATIC_TARGET};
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
  const auto [run, find_weave, target] = best_kernel();
  if (const auto apart = from_pitch == columns * element_bytes && rows > columns
                             ? find_weave(columns, element_bytes, true)
                             : nullptr) {
    return apart(from, to, to_pitch, rows);
  }
  if (const auto together = to_pitch == rows * element_bytes && columns > rows
                                ? find_weave(rows, element_bytes, false)
                                : nullptr) {
    return together(from, to, from_pitch, columns);
  }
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
