// Writes a replica's tiles. Each rank has a writer and a subfile of its own, so ranks need not coordinate.
#pragma once

#include <span>
#include <vector>

#include "core/src/file.h"
#include "core/src/index.h"
#include "core/src/messages.h"

namespace sds {

// For one thread.
class ReplicaWriter {
 public:
  ReplicaWriter(const std::string& folder, const Manifest& manifest, uint32_t subfile);

  // Appends the tiles of `block`, which must be made of whole tiles. `data` is packed in the layout's axis
  // order.
  void write(const Box& block, std::span<const std::byte> data);

 private:
  void flush();

  uint64_t replica_;
  TileGrid grid_;
  uint32_t subfile_;
  File tiles_;
  File records_;
  uint64_t tile_bytes_written_ = 0;
  uint64_t records_written_ = 0;
  std::vector<std::byte> pending_tiles_;
  std::vector<IndexRecord> pending_records_;
};

// Once all writers are done: merges their records into the index, and writes the manifest.
void finish_replica(const std::string& folder, std::string_view encoded_manifest);

}  // namespace sds
