// Reads blocks of an HDF5 file's metadata. Nothing in them is trusted: what does not fit throws Damaged.
#pragma once

#include <memory>
#include <span>
#include <unordered_map>
#include <vector>

#include "core/src/parsers/parser.h"

namespace sds {

// What the superblock says. Addresses count from the base, which lies behind the user block.
struct FileFormat {
  uint64_t base = 0;
  uint64_t end = 0;  // HDF5 refuses to read past this address
  size_t address_bytes = 8;
  size_t length_bytes = 8;
  uint64_t tree_entries = 64;  // the most in a node of a version 1 B-tree of chunks

  bool holds(uint64_t address, uint64_t bytes) const { return address <= end && bytes <= end - address; }
};

// Takes little-endian fields off the front of some bytes.
class Cursor {
 public:
  Cursor(Bytes bytes, const FileFormat& format) : rest_(bytes), format_(format) {}

  size_t left() const { return rest_.size(); }
  Bytes take(uint64_t bytes);
  Cursor& skip(uint64_t bytes) { return take(bytes), *this; }
  uint64_t number(size_t bytes);
  uint64_t length() { return number(format_.length_bytes); }
  // kNoAddress if it is undefined.
  uint64_t address();
  bool next_is(std::string_view signature) const;
  Cursor& expect(std::string_view signature) {
    return require_format(next_is(signature)), skip(signature.size());
  }

 private:
  Bytes rest_;
  const FileFormat& format_;
};

// Bob Jenkins's lookup3 with a seed of 0, which guards metadata.
uint32_t lookup3(Bytes data);
// The block without the checksum at its end.
Bytes checked_block(Bytes block);

// Keeps the blocks of chunk indexes, of any number of files. For one thread at a time.
//
// A lookup asks for blocks without waiting for them. So many lookups can take turns, each getting as far as
// it can, and storage is asked for all the blocks of one level of an index at once.
class MetadataBlocks {
 public:
  struct Block {
    std::vector<std::byte> bytes;
    bool checked = false;  // by whoever knows what it is
  };

  // Begins the lookups of one read.
  void turn_to(uint64_t source_key);
  // Null if it has to be loaded first. It stays valid until the next `turn_to`.
  Block* find(uint64_t address, uint64_t bytes);
  // Loads all that `find` has missed. False if there was none.
  bool load_missing(const Storage& storage, const FileFormat& format);

 private:
  struct Key {
    uint64_t source;
    uint64_t address;
    uint64_t bytes;
    bool operator==(const Key&) const = default;
  };
  struct Hash {
    size_t operator()(const Key& key) const { return key.source + key.address * 0x9e3779b97f4a7c15; }
  };

  uint64_t source_ = 0;
  uint64_t bytes_ = 0;
  std::unordered_map<Key, Block, Hash> blocks_;
  std::vector<Key> missing_;
};

// Lends the blocks to one thread at a time. Another gets empty ones meanwhile, and need not wait.
class MetadataCache {
 public:
  std::unique_ptr<MetadataBlocks> borrow();
  void hand_back(std::unique_ptr<MetadataBlocks> blocks);

 private:
  std::vector<std::unique_ptr<MetadataBlocks>> idle_;
};

}  // namespace sds
