// Writes a replica's tiles. Each rank has a writer and subfiles of its own, so ranks need not coordinate.
#pragma once

#include <unordered_map>

#include "core/src/codecs/selector.h"
#include "core/src/formats/replica.h"
#include "core/src/formats/subfile_writer.h"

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
  // From now on tiles are not appended, but go to their final places in a subfile for this box. Its tiles
  // must follow each other in the tile order, and their places must be predictable. A block may then hold
  // just the next run of a tile's bytes. Returns how many bytes of the replica come before the box.
  uint64_t place_in(const Box& stretch);
  void rest() { subfiles_.rest(); }
  // Returns the size of each subfile.
  std::vector<uint64_t> close() { return subfiles_.close(); }
  // Of all that was written, by the samples.
  double decode_seconds() const { return decode_seconds_; }

 private:
  struct Worker {
    Encoder encoder;
    std::vector<std::byte> encoded;
  };
  struct Choice {
    Selected selected;
    uint64_t bytes_left = 0;  // until it is made again
  };
  struct BegunTile {
    uint64_t bytes = 0;
    RunningChecksum checksum;
  };
  class Block;

  const Selected& choose(const Block& block);
  void encode(const Lanes& lanes, const Encoding& encoding, Worker& worker, std::byte* data,
              SubfileWriter::Piece& piece) const;
  void continue_tile(const Box& tile, const Box& part, const std::byte* data, SubfileWriter::Piece& piece);

  Replica replica_;
  WriterOptions options_;
  std::vector<Choice> choices_;  // by field
  std::vector<Worker> workers_;
  double decode_seconds_ = 0;
  std::optional<Stretch> stretch_;
  std::unordered_map<uint64_t, BegunTile> begun_;
  SubfileWriter subfiles_;
};

}  // namespace sds
