#include "core/src/formats/source.h"

#include <ctime>

#include "core/src/kernels/checksum.h"
#include "core/src/os/env.h"

namespace sds {
namespace {

// Unsigned, so that a date centuries away wraps around instead of overflowing.
int64_t nanoseconds(const timespec& time) {
  return static_cast<uint64_t>(time.tv_sec) * 1'000'000'000 + time.tv_nsec;
}

bool is_same_version(const Source& a, const Source& b) {
  return a.inode == b.inode && a.size == b.size && a.mtime_ns == b.mtime_ns && a.ctime_ns == b.ctime_ns;
}

}  // namespace

Source Source::of(std::string real_path, const struct stat& status) {
  return {{.path = std::move(real_path),
           .inode = status.st_ino,
           .size = static_cast<uint64_t>(status.st_size),
           .mtime_ns = nanoseconds(status.st_mtim),
           .ctime_ns = nanoseconds(status.st_ctim)}};
}

bool Source::is_behind(int descriptor) const {
  struct stat status {};
  return Env::get().fstat(descriptor, &status) == 0 && has_status(status);
}

bool Source::has_status(const struct stat& status) const { return is_same_version(*this, of({}, status)); }

bool Source::has_settled() const {
  constexpr int64_t kSecond = 1'000'000'000;
  timespec time{};
  clock_gettime(CLOCK_REALTIME, &time);
  const bool in_whole_seconds = ctime_ns % kSecond == 0;
  return ctime_ns < nanoseconds(time) - (in_whole_seconds ? 2 * kSecond : kSecond / 10);
}

bool Source::operator==(const Source& other) const {
  return is_same_version(*this, other) && path == other.path;
}

uint64_t Source::key() const {
  const uint64_t numbers[] = {inode, size, static_cast<uint64_t>(mtime_ns), static_cast<uint64_t>(ctime_ns)};
  return checksum(path.data(), path.size(), checksum(numbers, sizeof numbers));
}

uint64_t Dataset::signature() const {
  const Dims& cell = chunk.empty() ? shape : chunk;
  const uint64_t seed =
      checksum(cell.begin(), cell.size() * sizeof(uint64_t), 2 * element_bytes + (chunk.empty() ? 1 : 0));
  return checksum(filters.begin(), filters.size() * sizeof(uint64_t), seed);
}

}  // namespace sds
