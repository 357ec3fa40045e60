#pragma once

#include "core/src/messages.h"

namespace sds {

// Bytes of each record that are stored together.
struct Field {
  uint64_t offset;
  uint64_t bytes;
};

// The whole record or, if they are split, each member and each gap. A sorted replica has two more behind the
// record: the original number of each row and, in the original order, the bucket that each row went to.
std::vector<Field> fields_of(const Dataset& dataset, const Layout& layout);

// A replica's folder and what its manifest says. It holds no descriptor and never changes.
struct Replica {
  Replica(std::string folder, Manifest manifest);
  // Throws Damaged or std::system_error.
  static Replica open(const std::string& folder);

  // `record` is a position in the index.
  const Field& field_of(uint64_t record) const {
    return fields[fields.size() > 1 ? record / tiles_per_field : 0];
  }
  Box box_of(uint64_t record) const {
    return grid.box(fields.size() > 1 ? record % tiles_per_field : record);
  }
  uint64_t bytes_of(uint64_t record) const { return product(box_of(record).size) * field_of(record).bytes; }
  Placement placement(uint64_t tile_cache_bytes) const;

  std::string folder;
  Manifest manifest;
  TileGrid grid;
  uint64_t tiles_per_field;
  std::vector<Field> fields;
};

// The message in the folder's manifest file.
std::string read_manifest(const std::string& folder);

}  // namespace sds
