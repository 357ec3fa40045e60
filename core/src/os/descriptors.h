// The descriptors that the whole process has open, at one moment.
//
// Closing any descriptor of a file drops all POSIX locks that the process has on it. So the client reads a
// source through the caller's descriptor, and opens one by its path only if it is not locked.
#pragma once

#include <sys/stat.h>

#include <cstdint>
#include <unordered_map>
#include <vector>

namespace sds {

// Empty if they cannot be listed.
std::vector<int> open_descriptors();

// Whether that descriptor is of this file, and shows that nobody has a POSIX lock on it. It spares a listing.
bool shows_no_posix_lock(int descriptor, uint64_t inode);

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

  bool listed_ = false;
  std::unordered_multimap<uint64_t, Entry> by_inode_;
};

}  // namespace sds
