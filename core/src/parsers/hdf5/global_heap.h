// Where HDF5 keeps strings of variable length. An array of them holds only references into this heap.
#pragma once

#include <optional>
#include <unordered_set>

#include "core/src/parsers/hdf5/metadata.h"

namespace sds {

// For one read of so many strings. It refers to the storage. It throws Damaged for all that it does not
// understand, and once the strings prove so scattered that HDF5, with its lasting cache, may be faster.
class GlobalHeap {
 public:
  static constexpr size_t kReferenceBytes = 16;  // in a file with addresses of 8 bytes

  GlobalHeap(const Storage& storage, const StoredArray& array, uint64_t strings);

  // Valid until the next call. Nothing for a null string.
  std::optional<Bytes> find(const std::byte* reference);

 private:
  struct Collection {
    std::unique_ptr<std::byte[]> data;
    std::vector<Bytes> objects;  // by their index
  };

  const Collection& load(uint64_t address);

  const Storage& storage_;
  const FileFormat format_;
  std::unordered_map<uint64_t, Collection> loaded_;
  std::unordered_set<uint64_t> seen_;
  uint64_t kept_bytes_ = 0;
  uint64_t most_kept_bytes_;
  uint64_t loaded_bytes_ = 0;
  const uint64_t strings_;
  uint64_t found_ = 0;
  uint64_t found_bytes_ = 0;
  uint64_t last_address_ = 0;
  const Collection* last_ = nullptr;
};

}  // namespace sds
