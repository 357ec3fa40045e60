#include "core/src/tiles/readahead.h"

#include <algorithm>

#include "core/src/os/lock.h"

namespace sds {

constexpr uint64_t kReadaheadBytes = 1 << 20;

void Readahead::request(const Storage& storage, const Extent& extent, bool alone) {
  uint64_t from = 0;
  uint64_t end = 0;
  {
    const Lock lock;
    const bool follows = extent.offset == requested_end_ && alone;
    requested_end_ = extent.end();
    streak_bytes_ = follows ? streak_bytes_ + extent.bytes : 0;
    const uint64_t ahead =
        std::min(kReadaheadBytes, 2 * (streak_bytes_ - std::min(streak_bytes_, extent.bytes)));
    from = follows ? std::max(extent.offset, ahead_end_) : extent.offset;
    if (from >= requested_end_ + ahead / 2) return;
    end = ahead_end_ = requested_end_ + ahead;
  }
  storage.start_reading(from, end - from);
}

}  // namespace sds
