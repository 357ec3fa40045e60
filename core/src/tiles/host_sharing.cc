#include "core/src/tiles/host_sharing.h"

#include <utility>

#include "core/src/os/busy_processes.h"
#include "core/src/os/clock.h"
#include "core/src/os/lock.h"

namespace sds {

constexpr uint64_t kWorthJoiningBytes = 1 << 20;  // of chunks
constexpr uint64_t kTileBytesPerChunkByte = 32;   // that take as long
constexpr double kSecondsBetweenJoinings = 1;

void HostSharing::enable(std::string home, uint64_t most_bytes) {
  home_ = std::move(home);
  most_bytes_ = most_bytes;
}

bool HostSharing::is_due_to_join() {
  const Lock lock;
  if (chunks_ && chunks_->is_usable()) return false;
  if (std::exchange(tried_at_depth_, fork_depth()) == fork_depth() && now() < next_try_) return false;
  next_try_ = now() + kSecondsBetweenJoinings;
  return true;
}

void HostSharing::count_work(uint64_t bytes, bool are_chunks) {
  if (!home_) return;
  if (work_ < kWorthJoiningBytes &&
      (work_ += are_chunks ? bytes : bytes / kTileBytesPerChunkByte) < kWorthJoiningBytes)
    return;
  join_busy_processes(*home_);
  announce_work();
  if (!are_chunks || !is_due_to_join()) return;
  std::shared_ptr<SharedChunks> other = SharedChunks::join(*home_, most_bytes_);
  {
    const Lock lock;
    chunks_.swap(other);
  }
  if (other) cache_.forget_chunks();  // one of them would keep all of the old memory
}

std::shared_ptr<SharedChunks> HostSharing::chunks() const {
  const Lock lock;
  return chunks_ && chunks_->is_usable() ? chunks_ : nullptr;
}

}  // namespace sds
