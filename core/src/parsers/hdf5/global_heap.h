// Where HDF5 keeps strings of variable length. An array of them holds only references into this heap.
#pragma once

#include <optional>

#include "core/src/parsers/hdf5/metadata.h"

namespace sds {

// For one read. It refers to the storage, and throws Damaged for all that it does not understand.
class GlobalHeap {
 public:
  static constexpr size_t kReferenceBytes = 16;  // in a file with addresses of 8 bytes

  GlobalHeap(const Storage& storage, const StoredArray& array);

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
  uint64_t loaded_bytes_ = 0;
  uint64_t last_address_ = 0;
  const Collection* last_ = nullptr;
};

}  // namespace sds
