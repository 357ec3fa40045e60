// Puts one rank's tiles into its subfiles, and notes their index records in a file of its own.
#pragma once

#include <future>
#include <optional>
#include <span>

#include "core/src/formats/index.h"
#include "core/src/kernels/buffer.h"
#include "core/src/os/file.h"

namespace sds {

// Until the replica is finished.
std::string records_path(const std::string& folder, uint64_t rank);
std::string unnumbered_path(const std::string& folder, uint64_t rank, uint64_t subfile);

// Bytes of the tiles, end to end in the tile order, that make up one subfile.
struct Stretch {
  uint64_t first;
  uint64_t bytes;
};

// For one thread. Another writes meanwhile, and its errors are thrown by a later call.
class SubfileWriter {
 public:
  // The stored bytes of a tile, or one run of them.
  struct Piece {
    uint64_t slot;  // in the batch's buffer
    uint64_t bytes;
    uint64_t place;  // in the stretch, if there is one
    bool ends_tile;
    IndexRecord record;  // if it does
  };
  struct Batch {
    Buffer buffer;
    std::byte* data = nullptr;
    std::vector<Piece> pieces;
    std::optional<Stretch> stretch;  // with none, the pieces are appended
  };

  // Appended tiles go to the next subfile after `subfile_bytes`.
  SubfileWriter(std::string folder, uint32_t rank, uint64_t subfile_bytes);

  // To be filled.
  Batch& batch() { return batches_[0]; }
  void submit();
  // Waits for the last write, and frees the buffers.
  void rest();
  // Also syncs. Returns the size of each subfile.
  std::vector<uint64_t> close();

 private:
  void begin_subfile(const std::optional<Stretch>& stretch);
  void store(Batch& batch);
  void sync_meanwhile();

  std::string folder_;
  uint32_t rank_;
  uint64_t most_bytes_;
  Batch batches_[2];  // one is filled while the other is written

  // These belong to the thread that writes.
  std::optional<File> records_;
  uint64_t records_written_ = 0;
  std::optional<File> subfile_;
  uint64_t stretch_first_ = 0;
  std::vector<uint64_t> subfile_bytes_;
  uint64_t unsynced_bytes_ = 0;
  std::future<void> syncing_;
  std::future<void> writing_;  // last, so that it is waited for first
};

}  // namespace sds
