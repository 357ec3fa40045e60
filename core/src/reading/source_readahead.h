#pragma once

#include "core/src/storage/storage.h"

namespace sds {

// A program that goes through thousands of small arrays waits for storage at each of them, and at the
// metadata before it. Once it has read so many that it will touch most of the source, storage is asked for
// all of it. Of one source. Thread-safe.
class SourceReadahead {
 public:
  // The program has gone on to so many more arrays.
  void follow(const Storage& storage, const Source& source, uint64_t arrays);

 private:
  struct Waits {
    static Waits of_this_thread();

    uint64_t thread = 0;
    long count = 0;
    double seconds = 0;  // in which it did not run, since some time
  };

  uint64_t arrays_ = 0;
  uint64_t arrays_at_check_ = 0;
  Waits last_;
  double waited_seconds_ = 0;
  uint64_t requested_bytes_ = 0;
};

}  // namespace sds
