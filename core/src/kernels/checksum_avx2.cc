// Compiled for AVX2 on x86-64, where XXH3 then runs twice as fast. checksum.cc calls it if the processor
// allows.
#define XXH_INLINE_ALL
#include <xxhash.h>

#include <cstdint>

namespace sds {

uint64_t checksum_with_avx2(const void* data, size_t bytes, uint64_t seed) {
  return XXH3_64bits_withSeed(data, bytes, seed);
}

}  // namespace sds
