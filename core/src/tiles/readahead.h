// Tells storage what is about to be read, so that the requests overlap with each other and with the copying.
#pragma once

#include "core/src/storage/storage.h"
#include "core/src/tiles/extents.h"

namespace sds {

// The kernel's readahead does not see such requests, so this reads ahead itself while they follow each other.
// Of one file. Thread-safe.
class Readahead {
 public:
  // `alone` says that the read needs no other extent.
  void request(const Storage& storage, const Extent& extent, bool alone);

 private:
  uint64_t requested_end_ = 0;  // of the last request
  uint64_t streak_bytes_ = 0;   // of the requests before it that followed each other
  uint64_t ahead_end_ = 0;      // up to which the file has been read ahead
};

struct OpenStorage {
  const Storage& storage;
  Readahead readahead = {};
};

}  // namespace sds
