// Writes a replica's tiles. Each rank has a writer and subfiles of its own, so ranks need not coordinate.
#pragma once

#include <future>
#include <optional>

#include "core/src/codecs/selector.h"
#include "core/src/formats/index.h"
#include "core/src/formats/replica.h"
#include "core/src/os/file.h"

namespace sds {

struct WriterOptions {
  uint32_t rank = 0;
  size_t threads = 1;
  double storage_bytes_per_second = 1e9;
  uint64_t subfile_bytes = uint64_t{4} << 30;  // after so many, the next subfile is begun
};

// What an index record says of a tile's values.
struct TileBounds {
  uint64_t minimum;
  uint64_t maximum;
  uint64_t flags;
};

// For one thread. It encodes on others, and one more writes meanwhile.
class ReplicaWriter {
 public:
  ReplicaWriter(Replica replica, const WriterOptions& options);

  // Appends the tiles of `block`, which must be made of whole tiles. `data` has one field, packed in the
  // layout's axis order. `bounds` is empty, or has an entry for each tile in storage order.
  void write(const Box& block, uint64_t field, std::span<const std::byte> data,
             std::span<const TileBounds> bounds);
  // Waits for the last write. Returns the size of each subfile.
  std::vector<uint64_t> close();
  // Of all that was written, by the samples.
  double decode_seconds() const { return decode_seconds_; }

 private:
  struct Tile {
    IndexRecord record;
    std::vector<std::byte> stored;
  };
  struct Worker {
    Encoder encoder;
    std::vector<std::byte> encoded;
  };
  struct Choice {
    Selected selected;
    uint64_t bytes_left = 0;  // until it is made again
  };
  class Block;

  const Selected& choose(const Block& block);
  void prepare(const Block& block, size_t position, const Encoding& encoding, Worker& worker,
               Tile& tile) const;
  void append(std::span<Tile> tiles);

  Replica replica_;
  WriterOptions options_;
  std::vector<Choice> choices_;  // by field
  std::vector<Worker> workers_;
  std::vector<Tile> batches_[2];  // one is filled while the other is written
  double decode_seconds_ = 0;

  // These belong to the thread that writes.
  File records_;
  uint64_t records_written_ = 0;
  std::optional<File> subfile_;
  std::vector<uint64_t> subfile_bytes_;
  std::vector<std::byte> joined_;
  std::future<void> writing_;  // last, so that it is waited for first
};

// Once all writers are closed: numbers their subfiles, merges their records into the index, and writes the
// manifest.
void finish_replica(const std::string& folder, std::string_view encoded_manifest,
                    std::span<const uint64_t> subfiles_by_rank);

}  // namespace sds
