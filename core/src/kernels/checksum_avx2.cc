// Compiled for AVX2 on x86-64, where XXH3 then runs twice as fast. checksum.cc calls it if the processor
// allows.
#define XXH_INLINE_ALL
#include <xxhash.h>

#include <array>
#include <cstdint>

namespace sds {

uint64_t checksum_with_avx2(const void* data, size_t bytes, uint64_t seed) {
  return XXH3_64bits_withSeed(data, bytes, seed);
}

void add_with_avx2(void* state, const void* data, size_t bytes) {
  XXH3_64bits_update(static_cast<XXH3_state_t*>(state), data, bytes);
}

std::array<uint64_t, 2> strong_hash_with_avx2(const void* data, size_t bytes, uint64_t seed) {
  const XXH128_hash_t hash = XXH3_128bits_withSeed(data, bytes, seed);
  return {hash.low64, hash.high64};
}

}  // namespace sds
