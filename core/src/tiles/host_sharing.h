#pragma once

#include <string>

#include "core/src/tiles/shared_chunks.h"

namespace sds {

// Joins the other processes of the job on this host, once there has been enough work to repay that, and again
// in the child of a fork. Thread-safe.
class HostSharing {
 public:
  // Before any read. Without it, nothing is shared.
  void enable(std::string home, uint64_t most_bytes);
  // Of a tile that the cache lacks.
  void count_work(uint64_t bytes, bool is_chunk);
  // Null until it has joined.
  std::shared_ptr<SharedChunks> chunks() const;

 private:
  std::optional<std::string> home_;
  uint64_t most_bytes_ = 0;
  std::atomic<uint64_t> work_ = 0;
  std::atomic<uint64_t> tried_at_depth_ = UINT64_MAX;
  std::shared_ptr<SharedChunks> chunks_;  // needs the lock
};

}  // namespace sds
