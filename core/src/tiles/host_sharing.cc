#include "core/src/tiles/host_sharing.h"

#include "core/src/os/busy_processes.h"
#include "core/src/os/lock.h"

namespace sds {

constexpr uint64_t kWorthJoiningBytes = 1 << 20;  // of chunks
constexpr uint64_t kTileBytesPerChunkByte = 32;   // that take as long

void HostSharing::enable(std::string home, uint64_t most_bytes) {
  home_ = std::move(home);
  most_bytes_ = most_bytes;
}

void HostSharing::count_work(uint64_t bytes, bool is_chunk) {
  if (!home_ || tried_at_depth_ == fork_depth()) return;
  if ((work_ += is_chunk ? bytes : bytes / kTileBytesPerChunkByte) < kWorthJoiningBytes) return;
  join_busy_processes(*home_);
  announce_work();
  if (!is_chunk || tried_at_depth_.exchange(fork_depth()) == fork_depth()) return;
  std::shared_ptr<SharedChunks> joined = SharedChunks::join(*home_, most_bytes_);
  const Lock lock;
  chunks_.swap(joined);
}

std::shared_ptr<SharedChunks> HostSharing::chunks() const {
  if (tried_at_depth_ != fork_depth()) return nullptr;
  const Lock lock;
  return chunks_ && chunks_->is_usable() ? chunks_ : nullptr;
}

}  // namespace sds
