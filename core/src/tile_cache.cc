#include "core/src/tile_cache.h"

#include <cstring>
#include <utility>

#include "core/src/clock.h"
#include "core/src/memory_limit.h"

namespace sds {
namespace {

constexpr uint64_t kBookkeepingBytes = 160;  // list node, map node, bucket and malloc's headers
constexpr int kOfferedBits = 14;
constexpr uint64_t kTinyBytes = 1 << 20;  // not worth a look at the memory limit
constexpr uint64_t kSmallBytes = 16 << 20;
constexpr uint64_t kRecentReads = 16;

}  // namespace

void TileCache::set_limit(uint64_t bytes) {
  limit_ = bytes - bytes / 32;  // the rest is for the holes that malloc leaves between tiles
}

void TileCache::begin_read() {
  ++reads_;
  shrink(std::min(limit_, share_), 0);
  shrink(kSmallBytes, kRecentReads);
}

const std::byte* TileCache::find(const Key& key) {
  const auto found = positions_.find(key);
  if (found == positions_.end()) return nullptr;
  entries_.splice(entries_.begin(), entries_, found->second);
  found->second->last_read = reads_;
  return found->second->data.get();
}

uint64_t TileCache::ceiling() {
  if (const double time = now(); time >= share_expires_) {
    share_ = std::max(kTinyBytes, cache_share_of_memory_limit());
    share_expires_ = time + 1;
  }
  return std::min(limit_, share_);
}

void TileCache::offer(const Key& key, const std::byte* data, size_t bytes) {
  const uint64_t needed = bytes + kBookkeepingBytes;
  if (needed > limit_ || positions_.contains(key)) return;
  offered_.resize(size_t{1} << kOfferedBits);
  const uint64_t hash = Hash()(key);
  const Offer offer{static_cast<uint16_t>(hash >> 32 | 1), static_cast<uint16_t>(reads_)};
  const Offer before = std::exchange(offered_[hash >> (64 - kOfferedBits)], offer);
  if (before.fingerprint != offer.fingerprint) return;

  // A tile displaces only those that have been idle for longer than it was, so a loop over more than fits
  // keeps what it has.
  const uint64_t idle = static_cast<uint16_t>(offer.read - before.read);
  uint64_t room = used_ + needed <= kTinyBytes ? limit_ : ceiling();
  if (idle > kRecentReads) room = std::min(room, kSmallBytes);
  if (needed > room) return;
  shrink(room - needed, std::min(idle, kRecentReads));
  if (used_ + needed > room) return;
  entries_.push_front({key, bytes, reads_, std::make_unique_for_overwrite<std::byte[]>(bytes)});
  used_ += needed;
  std::memcpy(entries_.front().data.get(), data, bytes);
  positions_.emplace(key, entries_.begin());
}

void TileCache::shrink(uint64_t bytes, uint64_t age) {
  while (used_ > bytes && reads_ - entries_.back().last_read > age) {
    used_ -= entries_.back().bytes + kBookkeepingBytes;
    positions_.erase(entries_.back().key);
    entries_.pop_back();
  }
}

}  // namespace sds
