// The SIMD kernels. The instruction set is chosen at run time.
#pragma once

#include <cstddef>

namespace sds {

// Copies element (row, column) of `from` to element (column, row) of `to`. Rows are packed, and the pitches
// are the bytes from one row to the next. Elements of 1, 2, 4, 8 and 16 bytes take a SIMD path.
// Packed rows of a few columns are records, and are deinterleaved; the reverse interleaves.
void transpose(const std::byte* from, size_t from_pitch, std::byte* to, size_t to_pitch, size_t rows,
               size_t columns, size_t element_bytes);

// Copies `count` elements that lie the given numbers of bytes apart.
void gather(const std::byte* from, size_t from_stride, std::byte* to, size_t to_stride, size_t count,
            size_t element_bytes);

// The instruction set in use, such as "AVX2".
const char* simd_target();

}  // namespace sds
