#pragma once

#include <memory>
#include <optional>

#include "core/src/geometry/layout.h"

namespace sds {

// The chunks of one array, from the caller's library, for where SDS cannot decode them or cannot reach them.
// It lasts for one read, and only the thread of that read may call it. Its methods throw Damaged.
class LibraryChunks {
 public:
  struct Stored {
    std::unique_ptr<std::byte[]> data;
    uint64_t bytes = 0;  // 0 if only `decode` can tell what it holds, as when it was never written
    uint32_t skipped_filters = 0;
  };

  // Leaves alone what lies beyond the array's edge.
  virtual void decode(const Box& chunk, std::byte* to) = 0;
  virtual Stored fetch(const Dims& start) = 0;

  // A number that stays the same while the library's own cache of the chunks lasts. The first `last` is 0.
  virtual uint64_t opening_after(uint64_t last) = 0;

  bool is_fixed = false;  // the bytes cannot change while the file is open

 protected:
  ~LibraryChunks() = default;
};

}  // namespace sds
