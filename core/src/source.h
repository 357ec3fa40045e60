// A source's identity, and the facts about one of its datasets. See proto/array.proto for the fields.
#pragma once

#include <sys/stat.h>

#include <string>
#include <vector>

#include "core/src/layout.h"

namespace sds {

constexpr uint64_t kMaxDatasetBytes = uint64_t{1} << 60;

// The device number is left out: it differs between the hosts that share a file system.
struct Source {
  std::string path;
  uint64_t inode = 0;
  uint64_t size = 0;
  int64_t mtime_ns = 0;
  int64_t ctime_ns = 0;

  static Source of(std::string real_path, const struct stat& status);
  bool unchanged(const struct stat& status) const;
  // Names the source's route, so that a changed file simply has none.
  uint64_t key() const;
  bool operator==(const Source&) const = default;
};

struct Member {
  std::string name;
  uint64_t offset = 0;
  uint64_t bytes = 0;
  uint64_t address = 0;
};

struct Dataset {
  Source source;
  uint64_t address = 0;
  std::string name;
  Dims shape;
  uint64_t element_bytes = 0;
  Dims chunk;
  Dims filters;
  uint64_t stored_bytes = 0;
  uint64_t chunk_cache_bytes = 0;
  std::vector<uint64_t> undefined;  // box after box, each its start and then its size
  bool unallocated = false;
  double decode_factor = 1;
  std::vector<Member> members;
  bool group = false;

  Box whole() const { return {Dims(shape.size(), 0), shape}; }
  // Of its source, address, shape and element size. It does not follow from the source's key.
  uint64_t fingerprint() const;
  bool has_undefined_in(const Box& box) const;
};

}  // namespace sds
