// Plans which stretches of which files to read at once. Pure.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace sds {

constexpr uint64_t kReadBytes = 256 << 10;  // stays in the processor's cache from the read to the copy

// One read, which serves the items [first, last).
struct Extent {
  uint64_t end() const { return offset + bytes; }

  uint64_t file;
  uint64_t offset;
  uint64_t bytes;
  std::byte* place;  // where to read it to; null for a buffer
  size_t first;
  size_t last;
  bool streamed = false;  // it is part of a long run, which is best left to the kernel's readahead
};

// Joins each extent to the one before if it begins at most `gap` bytes after that one's end, and the two are
// no longer than `limit`. Those with a place join only where their places do. Works in place.
void plan_extents(std::vector<Extent>& extents, uint64_t gap, uint64_t limit);
// Marks those that form long runs, with gaps of no more than `gap` bytes.
void mark_streams(std::span<Extent> extents, uint64_t gap);

// How many extents at the front are in the same file as the first, and are streamed if it is.
size_t count_alike(std::span<const Extent> extents);

}  // namespace sds
