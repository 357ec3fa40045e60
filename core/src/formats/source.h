// A source's identity, and the facts about one of its datasets. proto/array.proto has the fields.
#pragma once

#include <sys/stat.h>

#include "core/src/geometry/layout.h"

namespace sds {

constexpr uint64_t kMaxDatasetBytes = uint64_t{1} << 60;

// The device number is left out: it differs between the hosts that share a file system.
struct Source : pb::Source {
  static Source of(std::string real_path, const struct stat& status);
  // Otherwise only the caller's library can reach the bytes, and their version cannot be told.
  bool is_known() const { return size != 0; }
  // Its path is a URL.
  bool is_remote() const { return !path.empty() && path[0] != '/'; }
  // Under whatever path.
  bool is_same_version(const Source& other) const;
  bool has_status(const struct stat& status) const { return is_same_version(of({}, status)); }
  // It has settled once its last change is so long ago that another would move its timestamps, which tick
  // coarsely, and no less than `quiet_seconds` ago.
  double seconds_until_settled(double quiet_seconds = 0) const;
  bool has_settled() const { return seconds_until_settled() == 0; }
  // Names the source's route, so that a changed file simply has none.
  uint64_t key() const;
  bool operator==(const Source& other) const;
};

using Member = pb::Member<Dims>;

// The stored description of an array, a group of columns or a series: contents.h has a type for each. What
// they have in common is a shape of records, which is all that layouts and costs depend on.
struct Dataset : pb::Dataset<Dims, Source, Member, pb::Mapped<Source>, Box, pb::Link> {
  bool is_virtual() const { return !mapped.folders.empty(); }
  const Dims& chunk_shape() const { return chunk.empty() ? shape : chunk; }
  uint64_t chunk_bytes() const { return product(chunk_shape()) * element_bytes; }
  // The rule for append-only folders, in which all that a file had is taken to be there still.
  bool has_only_grown_since(const Dataset& before) const;
  // Names the list of its earlier replicas. It stays the same while the dataset grows, or is moved.
  uint64_t signature() const;
  Box whole() const { return {{Dims(shape.size(), 0), shape}}; }
  void check() const;
};

}  // namespace sds
