#pragma once

#include <string>

#include "core/src/tiles/shared_chunks.h"

namespace sds {

// Joins the other processes of the job on this host, once there has been enough work to repay that. It joins
// again in the child of a fork, and after the shared memory has been given up. Thread-safe.
class HostSharing {
 public:
  explicit HostSharing(TileCache& cache) : cache_(cache) {}

  // Before any read. Without it, nothing is shared.
  void enable(std::string home, uint64_t most_bytes);
  // Of tiles that the cache lacks.
  void count_work(uint64_t bytes, bool are_chunks);
  // Null while it has not joined.
  std::shared_ptr<SharedChunks> chunks() const;

 private:
  bool is_due_to_join();

  TileCache& cache_;
  std::optional<std::string> home_;
  uint64_t most_bytes_ = 0;
  std::atomic<uint64_t> work_ = 0;
  // These need the lock.
  std::shared_ptr<SharedChunks> chunks_;
  uint64_t tried_at_depth_ = 0;
  double next_try_ = 0;
};

}  // namespace sds
