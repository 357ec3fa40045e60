// Learns whether the library's chunk cache serves the small reads of one filtered array. It does not if the
// library has had to load more chunks than it can hold or than there are, as when a file is opened anew for
// each read, or if each read is at another chunk. Nor does it for a program that takes a little from one
// array after another.
#pragma once

#include <cmath>

#include "core/src/formats/contents.h"

namespace sds {

// It needs the lock.
class SmallReads {
 public:
  // `slow_in_a_row` counts the reads of all arrays.
  SmallReads(const StoredArray& array, int& slow_in_a_row) : array_(array), slow_in_a_row_(slow_in_a_row) {}

  // Of a read of the source.
  void follow(const Box& bounds, double seconds, bool by_library);
  // Whether the library would take long over this one.
  bool is_slow(const Box& bounds) const;
  // Than the last read of a remote source.
  bool is_in_other_chunks(const Box& bounds) const;

 private:
  const StoredArray& array_;
  int& slow_in_a_row_;
  uint64_t last_chunks_ = 0;
  uint64_t library_loads_ = 0;
  int loads_in_a_row_ = 0;  // it stays once it is convincing
  // The covers that the library has read last. Taking over from it there would decode them once more.
  std::array<uint64_t, 4> in_library_ = {};
  double quickest_load_seconds_ = HUGE_VAL;
  bool library_forgets_ = false;
};

}  // namespace sds
