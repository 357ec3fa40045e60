#include "core/src/source.h"

#include "core/src/checksum.h"

namespace sds {
namespace {

// Unsigned, so that a date centuries away wraps around instead of overflowing.
int64_t nanoseconds(const timespec& time) {
  return static_cast<uint64_t>(time.tv_sec) * 1'000'000'000 + time.tv_nsec;
}

}  // namespace

Source Source::of(std::string real_path, const struct stat& status) {
  return {std::move(real_path), status.st_ino, static_cast<uint64_t>(status.st_size),
          nanoseconds(status.st_mtim), nanoseconds(status.st_ctim)};
}

bool Source::unchanged(const struct stat& status) const {
  return inode == status.st_ino && size == static_cast<uint64_t>(status.st_size) &&
         mtime_ns == nanoseconds(status.st_mtim) && ctime_ns == nanoseconds(status.st_ctim);
}

uint64_t Source::key() const {
  const uint64_t numbers[] = {inode, size, static_cast<uint64_t>(mtime_ns), static_cast<uint64_t>(ctime_ns)};
  return checksum(path.data(), path.size(), checksum(numbers, sizeof numbers));
}

uint64_t Dataset::fingerprint() const {
  const uint64_t numbers[] = {source.inode,
                              source.size,
                              static_cast<uint64_t>(source.mtime_ns),
                              static_cast<uint64_t>(source.ctime_ns),
                              address,
                              element_bytes};
  const uint64_t seed =
      checksum(shape.begin(), shape.size() * sizeof(uint64_t), checksum(numbers, sizeof numbers));
  return checksum(source.path.data(), source.path.size(), seed);
}

bool Dataset::has_undefined_in(const Box& box) const {
  const size_t rank = shape.size();
  Box hole = box;
  for (size_t at = 0; at < undefined.size(); at += 2 * rank) {
    std::copy_n(&undefined[at], rank, hole.start.begin());
    std::copy_n(&undefined[at + rank], rank, hole.size.begin());
    if (hole.overlaps(box)) return true;
  }
  return false;
}

}  // namespace sds
