#include "core/src/original/hashing.h"

#include "core/src/formats/index.h"
#include "core/src/tiles/tile_fetcher.h"

namespace sds {
namespace {

constexpr uint64_t kStretchBytes = 1 << 20;
constexpr size_t kCellsAtOnce = 1 << 14;

struct HashReceiver final : TileFetcher::Receiver {
  void receive(size_t position, const StoredTile& tile, const std::byte* data) override {
    hashes[position] = hash_of_cell(tile, data, seed);
  }

  uint64_t seed = 0;
  StrongHash* hashes = nullptr;
};

}  // namespace

Tiling cells_of(const StoredArray& array) { return tiling_of(array, kStretchBytes); }

// The filters that a chunk skipped give its bytes another meaning.
StrongHash hash_of_cell(const StoredTile& cell, const std::byte* stored, uint64_t replica) {
  return strong_hash(stored, cell.length, replica + (cell.length > 0 ? cell.flags : 0));
}

Hasher::Hasher(std::shared_ptr<const IndexedArray> stored, const Storage& storage, uint64_t replica)
    : tiling(cells_of(stored->array)), stored_(std::move(stored)), storage_(storage), replica_(replica) {
  require_format(stored_->index != nullptr);
}

Hashes Hasher::describe(const Box& box) const {
  return {stored_->index->encoding(storage_), tiling.grid.layout().tile, box};
}

bool Hasher::can_compare_with(const Hashes& hashes) const {
  const size_t rank = stored_->array.shape.size();
  return hashes.cell == tiling.grid.layout().tile && hashes.box.start.size() == rank &&
         hashes.box.size.size() == rank && hashes.encoding == describe(hashes.box).encoding;
}

std::vector<uint64_t> Hasher::cells_in(const Box& box, uint64_t first, uint64_t end) const {
  const Box cover = tiling.grid.cover(box);
  std::vector<uint64_t> cells;
  for (Dims position = cover.start; first < end; ++first) {
    uint64_t rest = first;
    for (size_t a = position.size(); a-- > 0; rest /= cover.size[a])
      position[a] = cover.start[a] + rest % cover.size[a];
    cells.push_back(tiling.grid.number(position));
  }
  return cells;
}

std::vector<StrongHash> Hasher::hash(std::span<const uint64_t> cells) const {
  SourceStore store(stored_, tiling, storage_);
  store.decodes = false;
  store.may_stream = storage_.reads_ahead();
  std::vector<StrongHash> hashes(cells.size());
  TileFetcher fetcher;
  HashReceiver receiver;
  receiver.seed = replica_;
  for (size_t first = 0; first < cells.size(); first += kCellsAtOnce) {
    receiver.hashes = &hashes[first];
    fetcher.fetch(store, cells.subspan(first, std::min(kCellsAtOnce, cells.size() - first)), receiver);
  }
  return hashes;
}

std::vector<StrongHash> Hasher::recorded(std::span<const uint64_t> cells, const Hashes& hashes,
                                         const std::string& folder) const {
  if (cells.empty()) return {};
  const Box cover = tiling.grid.cover(hashes.box);
  std::vector<uint64_t> offsets;
  std::vector<Extent> extents;
  for (const uint64_t cell : cells) {
    uint64_t number = 0;
    for (size_t a = 0; a < cover.size.size(); ++a) {
      const uint64_t position =
          cell / tiling.grid.number_stride(a) % tiling.grid.counts()[a] - cover.start[a];
      require_format(position < cover.size[a]);
      number = number * cover.size[a] + position;
    }
    offsets.push_back((hashes.first + number) * sizeof(StrongHash));
    extents.push_back({0, offsets.back(), sizeof(StrongHash), nullptr, extents.size(), extents.size() + 1});
  }
  plan_extents(extents, kSourceGapBytes, kReadBytes);
  const File file = File::open(folder + "/" + kHashesName);
  for (const Extent& extent : extents) file.start_reading(extent.offset, extent.bytes);
  std::vector<StrongHash> found;
  std::vector<StrongHash> stretch;
  for (const Extent& extent : extents) {
    stretch.resize(extent.bytes / sizeof(StrongHash));
    file.read(extent.offset, reinterpret_cast<std::byte*>(stretch.data()), extent.bytes);
    for (size_t i = extent.first; i < extent.last; ++i)
      found.push_back(stretch[(offsets[i] - extent.offset) / sizeof(StrongHash)]);
  }
  return found;
}

std::vector<uint64_t> Hasher::changed_among(std::span<const uint64_t> cells,
                                            std::span<const StrongHash> recorded) const {
  const std::vector<StrongHash> now = hash(cells);
  std::vector<uint64_t> changed;
  for (size_t i = 0; i < cells.size(); ++i) {
    if (now[i] != recorded[i]) changed.push_back(cells[i]);
  }
  return changed;
}

}  // namespace sds
