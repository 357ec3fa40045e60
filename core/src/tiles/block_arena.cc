#include "core/src/tiles/block_arena.h"

#include <new>

namespace sds {
namespace {

// Past so many that it cannot take, a search for space gives up.
constexpr size_t kMostPassedBlocks = 256;
constexpr size_t kMostPassedForUsedUp = 8;
constexpr uint64_t kLeastRingBytes = 8 << 20;  // so that a block outlasts the reads that overlap at its edges
constexpr uint64_t kIdleShare = 32;  // with fewer idle bytes than one in so many, it would take long

}  // namespace

uint32_t& BlockArena::bucket_of(const TileCache::Key& key) {
  return buckets_[key.hash() >> (64 - kBucketBits)];
}

Block* BlockArena::find(const TileCache::Key& key) {
  Block* block = linked(bucket_of(key));
  while (block != nullptr && block->key != key) block = linked(block->next);
  return block;
}

void BlockArena::unlist(Block& block) {
  if (!block.is_listed) return;
  uint32_t* link = &bucket_of(block.key);
  while (linked(*link) != &block) link = &linked(*link)->next;
  *link = block.next;
  block.is_listed = false;
}

Block& BlockArena::make_idle(uint64_t offset, uint64_t bytes) {
  return *new (address_of(offset)) Block{.bytes = bytes};
}

Block& BlockArena::merge(uint64_t first, uint64_t end) {
  for (uint64_t offset = first; offset < end; offset += at(offset).bytes) unlist(at(offset));
  return make_idle(first, end - first);
}

Block* BlockArena::reuse(uint64_t bytes, uint64_t ceiling, bool only_used_up) {
  uint64_t first = hand_;
  for (size_t passed = 0, laps = 0; hand_ - first < bytes;) {
    if (hand_ == end_ || first + bytes > ceiling) {
      first = hand_ = 0;
      if (++laps == 2) return nullptr;
      continue;
    }
    const Block& block = at(hand_);
    hand_ += block.bytes;
    if (block.pins == 0 && (!only_used_up || !block.is_listed || block.taken_share >= 1)) continue;
    first = hand_;
    if (++passed == (only_used_up ? kMostPassedForUsedUp : kMostPassedBlocks)) return nullptr;
  }
  Block& block = merge(first, hand_);
  if (block.bytes >= bytes + sizeof(Block)) {
    make_idle(hand_ = first + bytes, block.bytes - bytes);
    block.bytes = bytes;
  }
  return &block;
}

Block* BlockArena::grow(uint64_t bytes, uint64_t ceiling) {
  if (end_ + bytes > ceiling) return nullptr;
  idle_bytes_ += bytes;
  return &make_idle(end_.fetch_add(bytes), bytes);
}

Block* BlockArena::add(const TileCache::Key& key, uint64_t data_bytes, uint64_t ceiling, Keeping keeping) {
  const uint64_t bytes = sizeof(Block) + (data_bytes + alignof(Block) - 1) / alignof(Block) * alignof(Block);
  const bool may_reuse_first =
      keeping == Keeping::kNone
          ? idle_bytes() >= std::max(bytes, end_ / kIdleShare)
          : keeping != Keeping::kAll && idle_bytes() >= std::max(4 * bytes, kLeastRingBytes);
  Block* block = may_reuse_first ? reuse(bytes, ceiling, keeping != Keeping::kNone) : nullptr;
  if (block == nullptr) block = grow(bytes, ceiling);
  if (block == nullptr && idle_bytes() >= bytes) block = reuse(bytes, ceiling, false);
  if (block == nullptr) return nullptr;
  uint32_t& bucket = bucket_of(key);
  std::tie(block->key, block->next, block->is_listed) = std::tuple(key, bucket, true);
  bucket = (reinterpret_cast<std::byte*>(block) - address_of(0)) / alignof(Block) + 1;
  return block;
}

// In both, a process that is killed halfway leaves the block pinned, and never free too early.
bool BlockArena::pin(Block& block, size_t holder) {
  if (block.pins_by[holder] == UINT8_MAX) return false;
  if (block.pins++ == 0) idle_bytes_ -= block.bytes;
  ++block.pins_by[holder];
  return true;
}

void BlockArena::unpin(Block& block, size_t holder) {
  const uint64_t bytes = block.bytes;  // afterwards it may be another's
  --block.pins_by[holder];
  if (--block.pins == 0) idle_bytes_ += bytes;
}

void BlockArena::unpin_all(size_t holder) {
  for (uint64_t offset = 0; offset < end_; offset += at(offset).bytes) {
    while (at(offset).pins_by[holder] > 0) unpin(at(offset), holder);
  }
}

void BlockArena::drop_idle(uint64_t capacity, const std::function<void(std::span<std::byte>)>& release) {
  hand_ = 0;
  for (uint64_t first = 0, offset = 0; first < end_; first = offset) {
    while (offset < end_ && at(offset).pins == 0) offset += at(offset).bytes;
    if (offset == first) {
      offset += at(offset).bytes;
      continue;
    }
    release({merge(first, offset).data(), address_of(offset < end_ ? offset : capacity)});
    if (offset < end_) continue;
    idle_bytes_ -= offset - first;
    end_ = first;
  }
}

}  // namespace sds
