// Undoes the shuffles of HDF5's filters. The two sides must not overlap.
#pragma once

#include <cstddef>

namespace sds {

// `from` has the first byte of every element, then the second, and so on. Bytes past the last whole element
// are copied.
void unshuffle_bytes(const std::byte* from, std::byte* to, size_t bytes, size_t element_bytes);

// The same with bits, for a multiple of 8 elements. `spare` has room for as many.
void unshuffle_bits(const std::byte* from, std::byte* to, size_t elements, size_t element_bytes,
                    std::byte* spare);

}  // namespace sds
