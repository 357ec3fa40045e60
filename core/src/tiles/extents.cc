#include "core/src/tiles/extents.h"

namespace sds {
namespace {

constexpr uint64_t kStreamBytes = 8 << 20;

bool can_join(const Extent& last, const Extent& next, uint64_t gap, uint64_t limit) {
  const bool placed = last.place != nullptr;
  return last.file == next.file && next.offset - last.end() <= (placed ? 0 : gap) &&
         next.end() - last.offset <= limit && next.place == (placed ? last.place + last.bytes : nullptr);
}

}  // namespace

// The kernel's readahead takes large pages, and is about twice as fast for it.
void mark_streams(std::span<Extent> extents, uint64_t gap) {
  for (size_t first = 0, last = 1; first < extents.size(); first = last++) {
    while (last < extents.size() && extents[last].file == extents[first].file &&
           extents[last].offset - extents[last - 1].end() <= gap)
      ++last;
    for (size_t i = first; i < last; ++i)
      extents[i].streamed = extents[last - 1].end() - extents[first].offset >= kStreamBytes;
  }
}

void plan_extents(std::vector<Extent>& extents, uint64_t gap, uint64_t limit) {
  size_t kept = 0;
  for (const Extent& next : extents) {
    if (kept > 0 && can_join(extents[kept - 1], next, gap, limit)) {
      extents[kept - 1].bytes = next.end() - extents[kept - 1].offset;
      extents[kept - 1].last = next.last;
    } else {
      extents[kept++] = next;
    }
  }
  extents.resize(kept);
}

size_t count_alike(std::span<const Extent> extents) {
  size_t count = 1;
  while (count < extents.size() && extents[count].file == extents[0].file &&
         extents[count].streamed == extents[0].streamed)
    ++count;
  return count;
}

}  // namespace sds
