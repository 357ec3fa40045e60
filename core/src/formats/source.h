// A source's identity, and the facts about one of its datasets. proto/array.proto has the fields.
#pragma once

#include <sys/stat.h>

#include "core/src/geometry/layout.h"

namespace sds {

constexpr uint64_t kMaxDatasetBytes = uint64_t{1} << 60;

// The device number is left out: it differs between the hosts that share a file system.
struct Source : pb::Source {
  static Source of(std::string real_path, const struct stat& status);
  // Whether the file behind `descriptor` is still this version.
  bool is_behind(int descriptor) const;
  bool has_status(const struct stat& status) const;
  // Whether its last change is so long ago that another would move its timestamps, which tick coarsely.
  bool has_settled() const;
  // Names the source's route, so that a changed file simply has none.
  uint64_t key() const;
  bool operator==(const Source& other) const;
};

using Member = pb::Member<Dims>;

// The stored description of an array, a group of columns or a series: contents.h has a type for each. What
// they have in common is a shape of records, which is all that layouts and costs depend on.
struct Dataset : pb::Dataset<Dims, Source, Box, Member, pb::Mapped<Source>> {
  bool is_virtual() const { return !mapped.folders.empty(); }
  // Names its file in leads/. It stays the same while the dataset grows, or is moved.
  uint64_t signature() const;
  Box whole() const { return {{Dims(shape.size(), 0), shape}}; }
  void check() const;
};

}  // namespace sds
