#include "core/src/tiles/tile_cache.h"

#include <algorithm>
#include <utility>

#include "core/src/os/clock.h"
#include "core/src/os/memory_limits.h"

namespace sds {
namespace {

constexpr uint64_t kBookkeepingBytes = 192;  // list node, map node, bucket, count and malloc's headers
constexpr int kSightingBits = 14;
constexpr uint64_t kTinyBytes = 1 << 20;  // not worth asking for the memory limit
constexpr uint64_t kSmallBytes = 16 << 20;
constexpr uint64_t kWorkersChunkBytes = 12 << 20;  // a little more than HDF5 keeps by default
constexpr uint64_t kRecentReads = 16;

}  // namespace

void TileCache::set_limit(uint64_t bytes) {
  limit_ = bytes - bytes / 32;  // the rest is for the holes that malloc leaves between tiles
}

void TileCache::begin_read() {
  std::list<Entry> dropped;  // freed after the lock
  const Lock lock;
  if (std::exchange(fork_depth_, fork_depth()) != fork_depth()) drop_chunks(dropped);
  ++reads_;
  debt_ += std::exchange(debt_of_this_read_, 0);
  shrink(ceiling(), 0, dropped);
  shrink(kSmallBytes + earned_bytes_, kRecentReads, dropped);
}

void TileCache::forget_chunks() {
  std::list<Entry> dropped;
  const Lock lock;
  drop_chunks(dropped);
}

void TileCache::note_library_cache(uint64_t bytes) {
  if (bytes > library_bytes_) library_bytes_ = bytes;
}

TileCache::Data TileCache::find(const Key& key) {
  if (used_ == 0) return nullptr;
  const Lock lock;
  const auto found = positions_.find(key);
  if (found == positions_.end()) return nullptr;
  entries_.splice(entries_.begin(), entries_, found->second);
  found->second->last_read = reads_;
  if (std::exchange(found->second->on_trial, false)) debt_ -= 2 * found->second->bytes;
  return found->second->data;
}

bool TileCache::contains(const Key& key) const {
  const Lock lock;
  return positions_.contains(key);
}

uint64_t TileCache::current_ceiling(bool for_chunks) {
  if (const double time = now(); time >= share_expires_) {
    share_ = std::max(kTinyBytes, share_of_memory(limit_));
    share_expires_ = time + 1;
  }
  if (!for_chunks || !is_forked()) return ceiling();
  return std::min(ceiling(), std::max<uint64_t>(kWorkersChunkBytes, library_bytes_));
}

// It grows while a full cache would have spared at least one load in 17.
void TileCache::earn(uint64_t bytes, bool would_have_hit) {
  earned_bytes_ = would_have_hit ? std::min(earned_bytes_ + 8 * bytes, ceiling())
                                 : earned_bytes_ - std::min(earned_bytes_, bytes / 2);
}

bool TileCache::admit(const Key& key, size_t bytes, bool is_chunk, bool promising) {
  const uint64_t needed = bytes + kBookkeepingBytes;
  if (needed > limit_) return false;
  const uint64_t most = used_ + needed > kTinyBytes ? current_ceiling(is_chunk) : ceiling();
  std::list<Entry> dropped;
  const Lock lock;
  if (const auto found = positions_.find(key); found != positions_.end()) return !found->second->data;
  sightings_.resize(size_t{1} << kSightingBits);
  const uint64_t hash = key.hash();
  const Sighting sighting{static_cast<uint16_t>(hash >> 32 | 1), static_cast<uint16_t>(reads_),
                          static_cast<uint32_t>((loaded_bytes_ += needed) >> 10)};
  const Sighting before = std::exchange(sightings_[hash >> (64 - kSightingBits)], sighting);
  const bool seen = before.fingerprint == sighting.fingerprint;
  earn(needed, seen && promising && sighting.loaded - before.loaded <= most >> 10);
  if (!seen && !promising) return false;

  // A tile displaces only those that have been idle for longer than it was, so a loop over more than fits
  // keeps what it has.
  const uint64_t idle = seen ? static_cast<uint16_t>(sighting.read - before.read) : UINT64_MAX;
  const bool trusted = promising && debt_ <= static_cast<int64_t>(kSmallBytes);
  const uint64_t allowed = idle <= kRecentReads
                               ? limit_.load()
                               : std::max(kSmallBytes + earned_bytes_, trusted ? limit_ / ranks_ : 0);
  const uint64_t room = std::min(most, allowed);
  if (needed > room) return false;
  shrink(room - needed, std::min(idle, kRecentReads), dropped);
  if (used_ + needed > room) return false;
  std::list<Entry> added{{key, needed, reads_, nullptr, idle > kRecentReads, is_chunk}};
  positions_.emplace(key, added.begin());
  entries_.splice(entries_.begin(), added);
  used_ += needed;
  if (idle > kRecentReads) debt_of_this_read_ += needed;
  return true;
}

void TileCache::fill(const Key& key, Data data) {
  const Lock lock;
  if (const auto found = positions_.find(key); found != positions_.end()) found->second->data.swap(data);
}

void TileCache::shrink(uint64_t bytes, uint64_t age, std::list<Entry>& dropped) {
  while (used_ > bytes && reads_ - entries_.back().last_read > age) drop(std::prev(entries_.end()), dropped);
}

void TileCache::drop_chunks(std::list<Entry>& dropped) {
  for (auto next = entries_.begin(); next != entries_.end();) {
    if (const auto entry = next++; entry->is_chunk) drop(entry, dropped);
  }
}

void TileCache::drop(std::list<Entry>::iterator entry, std::list<Entry>& dropped) {
  used_ -= entry->bytes;
  positions_.erase(entry->key);
  dropped.splice(dropped.end(), entries_, entry);
}

}  // namespace sds
