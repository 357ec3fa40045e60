// Blocks of any size with an index by key, in memory that several processes have mapped, each at another
// address. A block that nobody has pinned stays findable until its space is needed.
#pragma once

#include <atomic>
#include <functional>
#include <span>

#include "core/src/tiles/tile_cache.h"

namespace sds {

constexpr size_t kMostHolders = 256;

// The header of one. Its data follows.
struct alignas(64) Block {
  std::byte* data() { return reinterpret_cast<std::byte*>(this + 1); }

  uint64_t bytes;  // with the header
  TileCache::Key key;
  uint32_t next;  // with the same hash
  bool is_listed;
  float taken_share;  // by all reads together; from 1, it is used up

  // These three are the caller's.
  std::atomic<uint32_t> state;
  int32_t decoding_thread;
  double due;

  std::atomic<uint32_t> pins;
  std::atomic<uint8_t> pins_by[kMostHolders];  // so that those of a killed process can be taken out
};

// It lies at the start of the space, and zeros are an empty one. Only `unpin` and the two sizes need no lock.
class alignas(64) BlockArena {
 public:
  Block* find(const TileCache::Key& key);
  // Which idle blocks are worth more than the fresh memory that it takes to keep them.
  enum class Keeping { kNone, kThoseNotUsedUp, kAll };
  // Null if there is no room within the first `ceiling` bytes of blocks.
  Block* add(const TileCache::Key& key, uint64_t data_bytes, uint64_t ceiling, Keeping keeping);
  void unlist(Block& block);

  // False if the holder has too many pins on it.
  bool pin(Block& block, size_t holder);
  void unpin(Block& block, size_t holder);
  void unpin_all(size_t holder);
  // Forgets all idle blocks, and shows the stretches whose contents no longer matter.
  void drop_idle(uint64_t capacity, const std::function<void(std::span<std::byte>)>& release);

  uint64_t used_bytes() const { return end_; }
  uint64_t idle_bytes() const { return std::max<int64_t>(0, idle_bytes_); }

 private:
  static constexpr int kBucketBits = 15;

  std::byte* address_of(uint64_t offset) { return reinterpret_cast<std::byte*>(this + 1) + offset; }
  Block& at(uint64_t offset) { return *reinterpret_cast<Block*>(address_of(offset)); }
  Block* linked(uint32_t link) { return link == 0 ? nullptr : &at((link - uint64_t{1}) * alignof(Block)); }
  uint32_t& bucket_of(const TileCache::Key& key);
  Block& make_idle(uint64_t offset, uint64_t bytes);
  Block& merge(uint64_t first, uint64_t end);
  Block* reuse(uint64_t bytes, uint64_t ceiling, bool only_used_up);
  Block* grow(uint64_t bytes, uint64_t ceiling);

  std::atomic<uint64_t> end_;
  std::atomic<int64_t> idle_bytes_;
  uint64_t hand_;  // where the search for space goes on
  uint32_t buckets_[size_t{1} << kBucketBits];
};

// As far as a link reaches.
constexpr uint64_t kMostArenaBytes = uint64_t{UINT32_MAX} * alignof(Block);

}  // namespace sds
