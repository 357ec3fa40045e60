#pragma once

#include <atomic>
#include <memory>

#include "core/src/formats/replica.h"
#include "core/src/storage/local_file.h"
#include "core/src/tiles/readahead.h"

namespace sds {

constexpr uint64_t kIndexFile = UINT64_MAX;  // in place of a subfile's number

struct ReplicaFile : OpenStorage {
  ReplicaFile(const Replica& replica, uint64_t number);

  const LocalFile local;
  std::atomic<uint64_t> reads = 0;  // counted only for an index
};

// Keeps a few descriptors of replicas open, however many replicas there are. Thread-safe.
class OpenFiles {
 public:
  OpenFiles();

  // Throws std::system_error.
  std::shared_ptr<ReplicaFile> get(const Replica& replica, uint64_t number);
  bool empty() const;
  void close_all();
  // An open descriptor would keep a dropped replica's disk space in use.
  void close_deleted();

 private:
  struct Entry {
    uint64_t replica;
    uint64_t number;
    uint64_t last_use;
    std::shared_ptr<ReplicaFile> file;
  };

  const size_t most_;
  uint64_t uses_ = 0;
  std::vector<Entry> entries_;
};

}  // namespace sds
