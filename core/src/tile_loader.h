#pragma once

#include <memory>
#include <span>

#include "core/src/decoder.h"
#include "core/src/file.h"
#include "core/src/index.h"
#include "core/src/replica.h"

namespace sds {

// Fetches tiles from storage, verifies and decodes them. It keeps a few descriptors open, whatever the number
// of replicas. For one thread at a time.
class TileLoader {
 public:
  // A position is an index into the tiles given to `load`. This base class discards them.
  class Receiver {
   public:
    virtual ~Receiver() = default;
    // Storage has been asked for about so many bytes.
    virtual void while_waiting(uint64_t /*bytes*/) {}
    // Where to read the tile to; null for the loader's own buffer.
    virtual std::byte* place_for(size_t /*position*/) { return nullptr; }
    // `data` is verified, and valid during the call. Several threads may make it at once.
    virtual void receive(size_t /*position*/, std::span<const std::byte> /*data*/, bool /*in_place*/) {}
  };

  TileLoader();
  TileLoader(const TileLoader&) = delete;

  // `tiles` are positions in the index, and ascend. Throws Damaged or std::system_error.
  void load(const Replica& replica, std::span<const uint64_t> tiles, Receiver& receiver);
  std::vector<IndexRecord> read_index(const Replica& replica, uint64_t field);
  // Reads every tile.
  void verify(const Replica& replica);
  // Does now what the first load would do only once.
  void prepare(const Replica& replica);
  void close_files() { files_.clear(); }
  void close_deleted_files() {
    std::erase_if(files_, [](const OpenFile& open) { return open.file.is_deleted(); });
  }

 private:
  struct OpenFile {
    uint64_t replica;
    uint64_t number;
    uint64_t last_use;
    File file;
    uint64_t requested_end = 0;  // of the last request that a read made
    uint64_t streak_bytes = 0;   // of the requests before it that followed each other
    uint64_t ahead_end = 0;      // up to which the file has been read ahead
    uint64_t reads = 0;          // of an index
  };
  struct Wanted {
    IndexRecord record;
    size_t position;
    uint64_t bytes;    // when decoded
    std::byte* place;  // from the receiver
  };
  // One read, which serves items [first, last).
  struct Extent {
    uint64_t file;
    uint64_t offset;
    uint64_t bytes;
    std::byte* place;  // null for the buffer
    size_t first;
    size_t last;
    bool streamed = false;
  };

  // What one thread works with.
  struct Workspace {
    Buffer stored;
    Buffer decoded;
    Decoder decoder;
  };

  OpenFile& open(const Replica& replica, uint64_t number);
  void add_extent(const Extent& next, uint64_t gap, uint64_t limit);
  void mark_streams();
  uint64_t request_extents(const Replica& replica);
  uint64_t request_in_advance(const Replica& replica, std::span<const uint64_t> tiles);
  void read_records(const Replica& replica, std::span<const uint64_t> tiles);
  void request_whole_index_when_due(const Replica& replica);
  size_t prepare_workspaces(std::span<const Extent> extents);
  void read_extent(const Replica& replica, const File& file, const Extent& extent, Workspace& workspace,
                   Receiver& receiver) const;
  void read_streamed(const Replica& replica, std::span<const Extent> extents, Receiver& receiver);
  void read_scattered(const Replica& replica, std::span<const Extent> extents, uint64_t requested,
                      Receiver& receiver);
  static void hand_over(const Replica& replica, const Wanted& wanted, const std::byte* stored,
                        Workspace& workspace, Receiver& receiver);

  size_t max_files_;
  uint64_t uses_ = 0;
  std::vector<OpenFile> files_;
  std::vector<Wanted> wanted_;
  std::vector<Extent> extents_;
  std::vector<Extent> records_;  // holds the index's extents while `extents_` has the tiles'
  std::vector<Workspace> workspaces_;
};

}  // namespace sds
