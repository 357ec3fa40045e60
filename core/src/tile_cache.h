#pragma once

#include <cstddef>
#include <cstdint>
#include <list>
#include <memory>
#include <unordered_map>
#include <vector>

namespace sds {

// Verified tiles of any replica. Past its first few megabytes it holds only tiles that the last few reads
// have come back to, so it grows only while it is being hit. For one thread at a time.
class TileCache {
 public:
  struct Key {
    uint64_t replica;
    uint64_t tile;
    bool operator==(const Key&) const = default;
  };

  // Bookkeeping counts against the limit.
  void set_limit(uint64_t bytes);
  // Ages are counted in reads.
  void begin_read();
  // Null if absent. Valid until the next call of another method.
  const std::byte* find(const Key& key);
  // Keeps a copy only of a tile that was offered before: most are never needed again, and fresh memory is
  // slow.
  void offer(const Key& key, const std::byte* data, size_t bytes);

 private:
  struct Entry {
    Key key;
    size_t bytes;
    uint64_t last_read;
    std::unique_ptr<std::byte[]> data;
  };
  struct Offer {
    uint16_t fingerprint;
    uint16_t read;
  };
  struct Hash {
    size_t operator()(const Key& key) const { return (key.replica + key.tile) * 0x9e3779b97f4a7c15; }
  };

  uint64_t ceiling();
  // Drops tiles that no read has used for more than `age` reads, until `bytes` are left.
  void shrink(uint64_t bytes, uint64_t age);

  uint64_t limit_ = 0;
  uint64_t share_ = UINT64_MAX;  // of the memory limit
  double share_expires_ = 0;     // as workers come and go
  uint64_t used_ = 0;
  uint64_t reads_ = 0;
  std::list<Entry> entries_;  // most recent first
  std::unordered_map<Key, std::list<Entry>::iterator, Hash> positions_;
  std::vector<Offer> offered_;  // direct-mapped
};

}  // namespace sds
