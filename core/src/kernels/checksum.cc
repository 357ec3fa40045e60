#include "core/src/kernels/checksum.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <cinttypes>
#include <cstdio>

namespace sds {

uint64_t checksum_with_avx2(const void* data, size_t bytes, uint64_t seed);
StrongHash strong_hash_with_avx2(const void* data, size_t bytes, uint64_t seed);

uint64_t checksum(const void* data, size_t bytes, uint64_t seed) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2")) return checksum_with_avx2(data, bytes, seed);
#endif
  return XXH3_64bits_withSeed(data, bytes, seed);
}

StrongHash strong_hash(const void* data, size_t bytes, uint64_t seed) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2")) return strong_hash_with_avx2(data, bytes, seed);
#endif
  const XXH128_hash_t hash = XXH3_128bits_withSeed(data, bytes, seed);
  return {hash.low64, hash.high64};
}

std::string hexadecimal(uint64_t value) {
  char digits[17];
  std::snprintf(digits, sizeof digits, "%016" PRIx64, value);
  return digits;
}

}  // namespace sds
