#pragma once

#include <functional>
#include <memory>
#include <span>

#include "core/src/file.h"
#include "core/src/index.h"
#include "core/src/replica.h"

namespace sds {

// Fetches tiles from storage and verifies them. It keeps a few descriptors open, whatever the number of
// replicas. For one thread at a time.
class TileLoader {
 public:
  // Gets a position in `tiles`, and that tile's bytes, which are valid during the call.
  using Receiver = std::function<void(size_t position, std::span<const std::byte> data)>;

  TileLoader();

  // `tiles` ascend, and should be few enough to be requested from storage all at once. They are received in
  // storage order. Throws Damaged or std::system_error.
  void load(const Replica& replica, std::span<const uint64_t> tiles, const Receiver& receive);
  // Reads every tile.
  void verify(const Replica& replica);
  // Does now what the first load would do only once.
  void prepare(const Replica& replica);
  void close_files() { files_.clear(); }

 private:
  struct OpenFile {
    uint64_t replica;
    uint64_t number;
    uint64_t last_use;
    File file;
  };
  struct Wanted {
    IndexRecord record;
    size_t position;
  };
  // One read, which serves items [first, last).
  struct Extent {
    uint64_t file;
    uint64_t offset;
    uint64_t bytes;
    size_t first;
    size_t last;
  };

  const File& file(const Replica& replica, uint64_t number);
  void extend(uint64_t file, uint64_t offset, uint64_t bytes, size_t item, uint64_t gap);
  template <class Use>
  void read_extents(const Replica& replica, const Use& use);

  size_t max_files_;
  uint64_t uses_ = 0;
  std::vector<OpenFile> files_;
  std::vector<Wanted> wanted_;
  std::vector<Extent> extents_;
  std::unique_ptr<std::byte[]> buffer_;
  size_t buffer_bytes_ = 0;
};

}  // namespace sds
