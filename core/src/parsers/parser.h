// What SDS knows of a file format. Each format is one file or folder here, which defines a
// Registered<Parser>. Nothing in a file is trusted: all of this throws Damaged for what it does not
// understand.
#pragma once

#include "core/src/filters/filter.h"
#include "core/src/formats/contents.h"
#include "core/src/storage/storage.h"

namespace sds {

constexpr uint64_t kNoAddress = UINT64_MAX;

inline void require_format(bool condition) {
  if (!condition) throw Damaged("the file's metadata is not understood");
}

struct ChunkPlace {
  uint64_t address = kNoAddress;  // if it was never written
  uint64_t bytes = 0;
  uint32_t skipped_filters = 0;
};

// Where the chunks of one array lie. Contiguous data is one chunk. Threads may call it at once.
class ChunkIndex {
 public:
  virtual ~ChunkIndex() = default;

  // `chunks` are numbered in row-major order. Every place that is found lies within the source.
  virtual std::vector<ChunkPlace> find(const Storage& storage, std::span<const uint64_t> chunks) const = 0;
  // A hash, never 0, of all that turns the stored bytes into elements. Replicas store it.
  virtual uint64_t encoding(const Storage& storage) const = 0;
};

struct Parser {
  uint32_t format;  // as a Dataset has it
  // Null if nothing was ever written. It refers to the array. With `may_keep`, what it reads of this version
  // of the source may serve other arrays too.
  std::unique_ptr<const ChunkIndex> (*open_index)(const Storage& storage, const StoredArray& array,
                                                  bool may_keep);
  // The arrays of a source, or nothing if it is of another format. Null where the format's library lists
  // them.
  std::optional<std::vector<Dataset>> (*list)(const Storage& storage, const Source& source) = nullptr;
};

}  // namespace sds
