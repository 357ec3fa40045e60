#pragma once

#include <cstddef>
#include <cstdint>
#include <list>
#include <memory>
#include <unordered_map>
#include <vector>

namespace sds {

// Verified tiles of any replica, the least recently used going first. For one thread at a time.
class TileCache {
 public:
  struct Key {
    uint64_t replica;
    uint64_t tile;
    bool operator==(const Key&) const = default;
  };

  // Bookkeeping counts against the limit.
  void set_limit(uint64_t bytes);
  // Null if absent. Valid until the next offer or set_limit.
  const std::byte* find(const Key& key);
  // Keeps a copy only of a tile that was offered before: most are never needed again, and fresh memory is
  // slow.
  void offer(const Key& key, const std::byte* data, size_t bytes);

 private:
  struct Entry {
    Key key;
    size_t bytes;
    std::unique_ptr<std::byte[]> data;
  };
  struct Hash {
    size_t operator()(const Key& key) const { return (key.replica + key.tile) * 0x9e3779b97f4a7c15; }
  };

  void make_room(uint64_t bytes);

  uint64_t limit_ = 0;
  uint64_t used_ = 0;
  std::list<Entry> entries_;  // most recent first
  std::unordered_map<Key, std::list<Entry>::iterator, Hash> positions_;
  std::vector<uint16_t> offered_;  // fingerprints, direct-mapped
};

}  // namespace sds
