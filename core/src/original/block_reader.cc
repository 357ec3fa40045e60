#include "core/src/original/block_reader.h"

#include "core/src/geometry/touched_tiles.h"

namespace sds {
namespace {

constexpr uint64_t kThreadedChunkBytes = 2 << 20;  // a job's plan allows for the copies of only one larger
constexpr double kMostOverreading = 1.3;

// No read is served from where HDF5 has no value to give, so a replica may have zeros there.
StoredArray with_fill_value(StoredArray array) {
  if (!array.undefined.empty()) array.fill_value.assign(array.element_bytes, '\0');
  return array;
}

}  // namespace

BlockReader::BlockReader(const StoredArray& array, const Storage& storage, uint64_t replica, size_t threads)
    : stored_(std::make_shared<const IndexedArray>(with_fill_value(array), storage)),
      storage_(storage),
      hasher_(stored_, storage, replica),
      replica_(replica),
      threads_(hasher_.tiling.bytes_of(0) > kThreadedChunkBytes ? 1 : threads) {}

void BlockReader::read(const Selection& selection, std::span<std::byte> to) {
  const StoredArray& array = stored_->array;
  if (to.size() != selection.elements() * array.element_bytes)
    throw std::invalid_argument("the buffer has the wrong size");
  require_format(can_decode(array));
  const uint64_t cells = hasher_.count_cells_in(selection.bounds());
  const bool by_cells = replica_ != 0 && (!array.filters.empty() ||
                                          cells * hasher_.tiling.bytes_of(0) <= kMostOverreading * to.size());
  const Tiling tiling = by_cells ? hasher_.tiling : tiling_for(array, selection);
  cells_met_ = hasher_.cells_in(selection.bounds(), 0, by_cells ? cells : 0);
  hashes_met_.assign(cells_met_.size(), std::nullopt);
  SourceStore store(stored_, tiling, storage_);
  store.watch = [&](const StoredTile& tile, const std::byte* stored) {
    if (by_cells)
      hashes_met_[std::ranges::lower_bound(cells_met_, tile.number) - cells_met_.begin()] =
          hash_of_cell(tile, stored, replica_);
  };
  store.most_threads = threads_;
  const Target whole = Target::whole(array.element_bytes);
  pipeline_.read(store, selection, {&whole, 1}, to.data());
}

void BlockReader::start_reading(const Selection& selection) const {
  const Tiling tiling = tiling_for(stored_->array, selection);
  SourceStore(stored_, tiling, storage_).start_reading(touched_tiles(tiling.grid, selection));
}

BlockReader::Hashed BlockReader::hash(const Box& part, const Box& whole) const {
  const TileGrid& grid = hasher_.tiling.grid;
  const Box all = grid.cover(whole);
  Box own = grid.cover(part);
  for (size_t a = 0; a < own.size.size(); ++a) {
    if (part.start[a] == whole.start[a] || part.start[a] % grid.layout().tile[a] == 0) continue;
    ++own.start[a];
    if (--own.size[a] == 0) return {};
  }
  Hashed result;
  std::vector<uint64_t> unmet;
  std::vector<size_t> places_of_unmet;
  Dims position = own.start;
  do {
    uint64_t number = 0;
    for (size_t a = 0; a < all.size.size(); ++a) number = number * all.size[a] + position[a] - all.start[a];
    const uint64_t cell = grid.number(position);
    const size_t met = std::ranges::lower_bound(cells_met_, cell) - cells_met_.begin();
    const auto hash = met < cells_met_.size() && cells_met_[met] == cell ? hashes_met_[met] : std::nullopt;
    if (!hash) {
      unmet.push_back(cell);
      places_of_unmet.push_back(result.hashes.size());
    }
    result.numbers.push_back(number);
    result.hashes.push_back(hash.value_or(StrongHash{}));
  } while (advance(position, own, grid.layout().order));
  const std::vector<StrongHash> fetched = unmet.empty() ? std::vector<StrongHash>() : hasher_.hash(unmet);
  for (size_t i = 0; i < unmet.size(); ++i) result.hashes[places_of_unmet[i]] = fetched[i];
  return result;
}

}  // namespace sds
