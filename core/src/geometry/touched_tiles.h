// Finds the tiles that hold a selected element. Pure.
#pragma once

#include "core/src/geometry/selection.h"

namespace sds {

// Steps through the slab's tiles, skipping those that fall between strides.
template <class Visit>
void for_each_tile_of(const TileGrid& grid, const Slab& slab, const Visit& visit) {
  const Layout& layout = grid.layout();
  Dims first;
  for (size_t a = 0; a < slab.size(); ++a) first.push_back(grid.locate(a, slab[a].at(0)));
  Dims position = first;
  for (size_t moved = 1; moved > 0;) {
    visit(grid.number(position));
    for (moved = slab.size(); moved > 0; --moved) {
      const size_t a = layout.order[moved - 1];
      const uint64_t next = slab[a].count_below(layout.region.start[a] + (position[a] + 1) * layout.tile[a]);
      position[a] = next < slab[a].length ? grid.locate(a, slab[a].at(next)) : first[a];
      if (next < slab[a].length) break;
    }
  }
}

// False if nothing is left of it.
inline bool crop(Slab& slab, const Box& box) {
  for (size_t a = 0; a < slab.size(); ++a) {
    const uint64_t first = slab[a].count_below(box.start[a]);
    slab[a] = slab[a].slice(first, slab[a].count_below(box.end(a)) - first);
    if (slab[a].length == 0) return false;
  }
  return true;
}

// Calls `visit(tile, piece)`, for the elements in `within`. The grid has to hold that box.
template <class Visit>
void for_each_touched_tile(const TileGrid& grid, const Selection& selection, const Box& within,
                           const Visit& visit) {
  const bool whole = within.contains(selection.bounds());
  for (uint64_t piece = 0, pieces = selection.pieces(); piece < pieces; ++piece) {
    if (selection.kind() != Selection::Kind::kPoints || !whole) {
      Selection::Piece part = selection.piece(piece);
      if (whole || crop(part.slab, within))
        for_each_tile_of(grid, part.slab, [&](uint64_t tile) { visit(tile, piece); });
      continue;
    }
    uint64_t tile = 0;
    for (size_t a = 0; a < grid.counts().size(); ++a)
      tile += grid.locate(a, selection.point(piece)[a]) * grid.number_stride(a);
    visit(tile, piece);
  }
}

// Each once, ascending.
inline std::vector<uint64_t> touched_tiles(const TileGrid& grid, const Selection& selection) {
  std::vector<uint64_t> tiles;
  for_each_touched_tile(grid, selection, grid.layout().region, [&](uint64_t tile, uint64_t) {
    if (tiles.empty() || tiles.back() != tile) tiles.push_back(tile);
  });
  std::ranges::sort(tiles);
  tiles.erase(std::unique(tiles.begin(), tiles.end()), tiles.end());
  return tiles;
}

}  // namespace sds
