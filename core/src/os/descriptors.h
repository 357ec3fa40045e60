// The descriptors that the whole process has open, at one moment.
//
// Closing any descriptor of a file drops all POSIX locks that the process has on it. So the client reads a
// source through the caller's descriptor, and opens one by its path only if it is not locked.
#pragma once

#include <sys/stat.h>

#include <cstdint>
#include <mutex>
#include <optional>
#include <unordered_map>
#include <vector>

namespace sds {

// Empty if they cannot be listed.
std::vector<int> open_descriptors();

// If they cannot be listed, each answer is the one that leaves the read to the caller.
class Descriptors {
 public:
  Descriptors();

  bool has_open(const struct stat& file) const;
  bool has_open_for_writing(const struct stat& file) const;
  // On a file of any device.
  bool has_posix_lock(uint64_t inode) const;

 private:
  struct Entry {
    int descriptor;
    dev_t device;
  };

  template <class Test>
  bool has_any(uint64_t inode, const Test& test) const;

  std::unordered_multimap<uint64_t, Entry> by_inode_;
};

// Tells whether the process has a POSIX lock on a file, and lists the descriptors only if it must.
// Thread-safe.
class PosixLocks {
 public:
  // `held` may be a descriptor of the file that will be asked about.
  explicit PosixLocks(int held = -1) : held_(held) {}

  bool has_any_on(uint64_t inode) const;

 private:
  const int held_;
  mutable std::mutex mutex_;
  mutable std::optional<Descriptors> descriptors_;
};

}  // namespace sds
