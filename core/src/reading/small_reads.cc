#include "core/src/reading/small_reads.h"

#include "core/src/tracing/sampler.h"

namespace sds {

constexpr int kConvincingReads = 3;

void SmallReads::follow(const Box& bounds, double seconds, bool by_library) {
  if (array_.source.is_remote()) last_chunks_ = array_.cover_of(bounds).hash;
  if (array_.filters.empty()) return;
  const bool slow = !Sampler::is_quick(seconds);
  slow_in_a_row_ = slow ? std::min(slow_in_a_row_ + 1, 1000) : 0;
  // An interrupt may slow a read down too, but loading a chunk takes a nanosecond for each byte at the least.
  const bool loaded = slow && seconds > 0.2e-9 * array_.chunk_bytes();
  if (loads_in_a_row_ <= kConvincingReads) loads_in_a_row_ = loaded ? loads_in_a_row_ + 1 : 0;
  if (!loaded || !by_library) return;
  const uint64_t cover = array_.cover_of(bounds).hash;
  if (std::ranges::count(in_library_, cover) == 0) {
    quickest_load_seconds_ = std::min(quickest_load_seconds_, seconds);
  } else if (loads_in_a_row_ > 1 || 2 * seconds > quickest_load_seconds_) {
    library_forgets_ = true;
  } else {
    return;  // on a busy host, it has only waited for a core
  }
  in_library_[library_loads_++ % in_library_.size()] = cover;
}

bool SmallReads::is_in_other_chunks(const Box& bounds) const {
  return !array_.chunk.empty() && array_.cover_of(bounds).hash != last_chunks_;
}

bool SmallReads::is_slow(const Box& bounds) const {
  if (array_.filters.empty()) return false;
  if (library_loads_ == 0) return slow_in_a_row_ >= kConvincingReads;
  const auto chunks = static_cast<uint64_t>(array_.cover_of(array_.whole()).bytes) / array_.chunk_bytes();
  const uint64_t cached = array_.chunk_cache_bytes / array_.chunk_bytes();
  const bool is_outrun = library_loads_ > 1 + std::min(chunks, cached) ||
                         (loads_in_a_row_ > kConvincingReads && chunks > cached);
  return is_outrun &&
         (library_forgets_ || std::ranges::count(in_library_, array_.cover_of(bounds).hash) == 0);
}

}  // namespace sds
