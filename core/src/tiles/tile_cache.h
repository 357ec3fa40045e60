#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <list>
#include <memory>
#include <unordered_map>
#include <vector>

#include "core/src/os/limits.h"
#include "core/src/os/lock.h"

namespace sds {

// Verified tiles of any store. Past its first few megabytes it holds only tiles that the last few reads have
// come back to, or as many as the reads keep coming back to, so it grows only while it is being hit.
// Thread-safe.
class TileCache {
 public:
  struct Key {
    uint64_t store;
    uint64_t tile;
    bool operator==(const Key&) const = default;
    uint64_t hash() const { return (store + tile) * 0x9e3779b97f4a7c15; }
  };
  using Data = std::shared_ptr<const std::byte[]>;

  // Bookkeeping counts against the limit.
  void set_limit(uint64_t bytes);
  // Ages are counted in reads. In the child of a fork it forgets all chunks, which may lie in shared memory.
  void begin_read();
  void forget_chunks();
  // A pool's worker may keep as many chunks as the program lets its library keep of one array.
  void note_library_cache(uint64_t bytes);
  // The limit, or less where memory is short or the process is one of a pool's workers.
  uint64_t ceiling_for_chunks() { return current_ceiling(true); }
  bool contains(const Key& key) const;
  // Null if absent.
  Data find(const Key& key);
  // Makes room for a tile, but only for one that was loaded before: most are never needed again, and fresh
  // memory is slow. If it returns true, `fill` should follow.
  // A `promising` tile, one that was costly and is not yet used up, is taken at once while such tiles are
  // hit.
  bool admit(const Key& key, size_t bytes, bool is_chunk, bool promising);
  void fill(const Key& key, Data data);

 private:
  struct Entry {
    Key key;
    uint64_t bytes;
    uint64_t last_read;
    Data data;
    bool on_trial;  // it was taken at once, and has not been hit
    bool is_chunk;
  };
  struct Sighting {
    uint16_t fingerprint;
    uint16_t read;
    uint32_t loaded;  // `loaded_bytes_` then, in KiB
  };
  struct Hash {
    size_t operator()(const Key& key) const { return key.hash(); }
  };

  uint64_t ceiling() const { return std::min<uint64_t>(limit_, share_); }
  uint64_t current_ceiling(bool for_chunks);
  void earn(uint64_t bytes, bool would_have_hit);
  // Moves out tiles that no read has used for more than `age` reads, until `bytes` are left.
  void shrink(uint64_t bytes, uint64_t age, std::list<Entry>& dropped);
  void drop_chunks(std::list<Entry>& dropped);
  void drop(std::list<Entry>::iterator entry, std::list<Entry>& dropped);

  const uint64_t ranks_ = local_ranks();
  std::atomic<uint64_t> limit_ = 0;
  std::atomic<uint64_t> share_ = UINT64_MAX;  // of the memory limit
  std::atomic<double> share_expires_ = 0;     // as workers come and go
  std::atomic<uint64_t> library_bytes_ = 0;
  std::atomic<uint64_t> used_ = 0;
  uint64_t fork_depth_ = fork_depth();
  uint64_t reads_ = 0;
  uint64_t loaded_bytes_ = 0;
  uint64_t earned_bytes_ = 0;  // that it keeps, however long they have been idle
  // Of the tiles that were taken at once: the bytes of those never hit, less the bytes of the others.
  int64_t debt_ = 0;
  int64_t debt_of_this_read_ = 0;
  std::list<Entry> entries_;  // most recent first
  std::unordered_map<Key, std::list<Entry>::iterator, Hash> positions_;
  std::vector<Sighting> sightings_;  // direct-mapped
};

}  // namespace sds
