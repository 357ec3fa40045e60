// Copies what one read selected from tiles to the result.
#pragma once

#include <span>

#include "core/src/geometry/selection.h"
#include "core/src/geometry/tiling.h"

namespace sds {

// Some bytes of each selected record, and where they go in the result.
struct Target {
  uint64_t from;  // in the record
  uint64_t bytes;
  uint64_t to;      // of the first one
  uint64_t stride;  // to the next

  static Target whole(uint64_t element_bytes) { return {0, element_bytes, 0, element_bytes}; }
};

// One piece of the selection needs one tile.
struct Visit {
  uint64_t tile;
  uint64_t piece;
};

// It refers to its arguments. Methods take all the visits of one tile, and threads may call them at once.
class Extractor {
 public:
  Extractor(const Tiling& tiling, const Selection& selection, std::span<const Target> targets, std::byte* to)
      : tiling_(tiling), selection_(selection), targets_(targets), to_(to) {}

  bool needs(const Field& field) const;
  std::span<std::byte> result() const;
  // How much of the tile the read takes, or of what lies within `shape`. 0 unless the selection is a slab.
  double taken_share(std::span<const Visit> visits, const Dims* shape) const;
  // Where the tile lies in the result, if it is one run of that. Otherwise null.
  std::byte* place_of(std::span<const Visit> visits) const;
  // For each visit, the bounds of what it takes, counted from the tile's corner.
  std::vector<Box> boxes_in_tile(std::span<const Visit> visits) const;
  void extract(std::span<const Visit> visits, const std::byte* data) const;
  // As if the tile were that element repeated. Its fields must not be split.
  void fill(std::span<const Visit> visits, const std::byte* element) const;

 private:
  void extract(std::span<const Visit> visits, const std::byte* data, const Box& tile, const Dims& strides,
               const Target& part) const;

  const Tiling& tiling_;
  const Selection& selection_;
  std::span<const Target> targets_;
  std::byte* to_;
};

}  // namespace sds
