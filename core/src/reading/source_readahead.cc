#include "core/src/reading/source_readahead.h"

#include <pthread.h>
#include <sys/resource.h>

#include <utility>

#include "core/src/os/clock.h"
#include "core/src/os/lock.h"
#include "core/src/os/memory_limits.h"

namespace sds {
namespace {

constexpr uint64_t kArraysBetweenChecks = 32;
constexpr uint64_t kBytesForAnArray = 1 << 20;  // that storage delivers in the time of a few waits
constexpr double kBytesForASecond = 1e9;

}  // namespace

SourceReadahead::Waits SourceReadahead::Waits::of_this_thread() {
  rusage usage{};
  getrusage(RUSAGE_THREAD, &usage);
  return {pthread_self(), usage.ru_nvcsw, now() - seconds_on(CLOCK_THREAD_CPUTIME_ID)};
}

void SourceReadahead::follow(const Storage& storage, const Source& source, uint64_t arrays) {
  uint64_t from = 0;
  uint64_t bytes = 0;
  {
    const Lock lock;
    arrays_ += arrays;
    if (arrays_ < arrays_at_check_ + kArraysBetweenChecks || requested_bytes_ >= source.size) return;
    arrays = arrays_ - std::exchange(arrays_at_check_, arrays_);
    const Waits before = std::exchange(last_, Waits::of_this_thread());
    const bool has_waited =
        before.thread == last_.thread && last_.count - before.count >= static_cast<long>(arrays / 8);
    if (has_waited) waited_seconds_ += last_.seconds - before.seconds;
    const double size = source.size;
    if (!has_waited || arrays_ * kBytesForAnArray < source.size || waited_seconds_ * kBytesForASecond < size)
      return;
    from = requested_bytes_;
    bytes = std::min(arrays * kBytesForAnArray, source.size - from);
    requested_bytes_ += bytes;
  }
  // Otherwise its end would push its beginning out of memory.
  if (share_of_memory(source.size) >= source.size) storage.start_reading(from, bytes);
}

}  // namespace sds
