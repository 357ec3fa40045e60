#pragma once

#include <vector>

#include "core/src/geometry/layout.h"

namespace sds {

// Bytes of each record that are stored together.
struct Field {
  uint64_t offset;
  uint64_t bytes;
};

// A grid of tiles for each field. Tiles are numbered through all of them, field after field.
struct Tiling {
  Tiling(const Layout& layout, uint64_t element_bytes, std::vector<Field> fields)
      : grid(layout, element_bytes), tiles_per_field(grid.tile_count()), fields(std::move(fields)) {}

  const Field& field_of(uint64_t tile) const {
    return fields[fields.size() > 1 ? tile / tiles_per_field : 0];
  }
  Box box_of(uint64_t tile) const { return grid.box(fields.size() > 1 ? tile % tiles_per_field : tile); }
  uint64_t bytes_of(uint64_t tile) const { return product(box_of(tile).size) * field_of(tile).bytes; }

  TileGrid grid;
  uint64_t tiles_per_field;
  std::vector<Field> fields;
};

}  // namespace sds
