#include "core/src/tile_cache.h"

#include <cstring>
#include <utility>

namespace sds {
namespace {

constexpr uint64_t kBookkeepingBytes = 160;  // list node, map node, bucket and malloc's headers
constexpr int kOfferedBits = 14;

}  // namespace

void TileCache::set_limit(uint64_t bytes) {
  limit_ = bytes - bytes / 32;  // the rest is for the holes that malloc leaves between tiles
  make_room(0);
}

const std::byte* TileCache::find(const Key& key) {
  const auto found = positions_.find(key);
  if (found == positions_.end()) return nullptr;
  entries_.splice(entries_.begin(), entries_, found->second);
  return found->second->data.get();
}

void TileCache::offer(const Key& key, const std::byte* data, size_t bytes) {
  if (bytes + kBookkeepingBytes > limit_ || positions_.contains(key)) return;
  offered_.resize(size_t{1} << kOfferedBits);
  const uint64_t hash = Hash()(key);
  const auto fingerprint = static_cast<uint16_t>(hash >> 32 | 1);
  if (std::exchange(offered_[hash >> (64 - kOfferedBits)], fingerprint) != fingerprint) return;
  make_room(bytes + kBookkeepingBytes);
  entries_.push_front({key, bytes, std::make_unique_for_overwrite<std::byte[]>(bytes)});
  used_ += bytes + kBookkeepingBytes;
  std::memcpy(entries_.front().data.get(), data, bytes);
  positions_.emplace(key, entries_.begin());
}

void TileCache::make_room(uint64_t bytes) {
  while (used_ + bytes > limit_) {
    used_ -= entries_.back().bytes + kBookkeepingBytes;
    positions_.erase(entries_.back().key);
    entries_.pop_back();
  }
}

}  // namespace sds
