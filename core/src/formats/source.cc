#include "core/src/formats/source.h"

#include "core/src/kernels/checksum.h"
#include "core/src/os/clock.h"

namespace sds {
namespace {

// Unsigned, so that a date centuries away wraps around instead of overflowing.
int64_t nanoseconds(const timespec& time) {
  return static_cast<uint64_t>(time.tv_sec) * 1'000'000'000 + time.tv_nsec;
}

}  // namespace

Source Source::of(std::string real_path, const struct stat& status) {
  return {{.path = std::move(real_path),
           .inode = status.st_ino,
           .size = static_cast<uint64_t>(status.st_size),
           .mtime_ns = nanoseconds(status.st_mtim),
           .ctime_ns = nanoseconds(status.st_ctim)}};
}

bool Source::is_same_version(const Source& other) const {
  return inode == other.inode && size == other.size && mtime_ns == other.mtime_ns &&
         ctime_ns == other.ctime_ns;
}

double Source::seconds_until_settled(double quiet_seconds) const {
  const bool in_whole_seconds = ctime_ns % 1'000'000'000 == 0;
  const double needed = std::max(quiet_seconds, in_whole_seconds ? 2 : 0.1);
  return std::clamp(1e-9 * ctime_ns + needed - seconds_on(CLOCK_REALTIME), 0.0,
                    needed);  // its clock may be ahead
}

bool Source::operator==(const Source& other) const { return is_same_version(other) && path == other.path; }

uint64_t Source::key() const {
  const uint64_t numbers[] = {inode, size, static_cast<uint64_t>(mtime_ns), static_cast<uint64_t>(ctime_ns)};
  return checksum(path.data(), path.size(), checksum(numbers, sizeof numbers));
}

bool Dataset::has_only_grown_since(const Dataset& before) const {
  return before.source.path == source.path && before.source.inode == source.inode &&
         before.address == address && before.source.size <= source.size &&
         before.shape.size() == shape.size() && whole().contains(before.whole());
}

uint64_t Dataset::signature() const {
  const Dims& cell = chunk_shape();
  const uint64_t seed =
      checksum(cell.begin(), cell.size() * sizeof(uint64_t), 2 * element_bytes + (chunk.empty() ? 1 : 0));
  return checksum(filters.begin(), filters.size() * sizeof(uint64_t), seed);
}

}  // namespace sds
