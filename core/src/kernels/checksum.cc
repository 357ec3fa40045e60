#include "core/src/kernels/checksum.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <cinttypes>
#include <cstdio>

namespace sds {

uint64_t checksum_with_avx2(const void* data, size_t bytes, uint64_t seed);
StrongHash strong_hash_with_avx2(const void* data, size_t bytes, uint64_t seed);
void add_with_avx2(void* state, const void* data, size_t bytes);

uint64_t checksum(const void* data, size_t bytes, uint64_t seed) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2")) return checksum_with_avx2(data, bytes, seed);
#endif
  return XXH3_64bits_withSeed(data, bytes, seed);
}

struct RunningChecksum::State {
  XXH3_state_t xxh3;
};

RunningChecksum::RunningChecksum() : state_(std::make_unique<State>()) { XXH3_64bits_reset(&state_->xxh3); }

RunningChecksum::~RunningChecksum() = default;

void RunningChecksum::add(const void* data, size_t bytes) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2")) return add_with_avx2(&state_->xxh3, data, bytes);
#endif
  XXH3_64bits_update(&state_->xxh3, data, bytes);
}

uint64_t RunningChecksum::value() const { return XXH3_64bits_digest(&state_->xxh3); }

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
