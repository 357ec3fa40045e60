#include "core/src/original/source_store.h"

namespace sds {
namespace {

constexpr uint64_t kMaxCheckedChunks = 1 << 20;

const Dims& cell_of(const Array& array) { return array.chunk.empty() ? array.shape : array.chunk; }

uint64_t nearest_divisor(uint64_t number, uint64_t wanted) {
  const auto distance = [&](uint64_t divisor) {
    return static_cast<double>(std::max(divisor, wanted)) / std::min(divisor, wanted);
  };
  uint64_t best = number;
  for (uint64_t small = 1; small * small <= number; ++small) {
    if (number % small != 0) continue;
    for (const uint64_t divisor : {small, number / small})
      best = distance(divisor) < distance(best) ? divisor : best;
  }
  return best;
}

uint64_t chunk_at(const Array& array, const Dims& start) {
  uint64_t number = 0;
  for (size_t a = 0; a < array.chunk.size(); ++a)
    number = number * ceil_div(array.shape[a], array.chunk[a]) + start[a] / array.chunk[a];
  return number;
}

uint64_t offset_in_chunk(const Array& array, const Dims& start) {
  const Dims& cell = cell_of(array);
  uint64_t elements = 0;
  for (size_t a = 0; a < cell.size(); ++a) elements = elements * cell[a] + start[a] % cell[a];
  return elements * array.element_bytes;
}

}  // namespace

// A tile is one stretch of the file, so it is whole along the fastest axes. Edge chunks are stored whole.
Tiling tiling_of(const Array& array, uint64_t tile_bytes) {
  Layout layout{{.order = source_order(array.shape.size()), .tile = cell_of(array), .region = array.whole()}};
  uint64_t room = std::max<uint64_t>(1, tile_bytes / array.element_bytes);
  for (size_t a = array.shape.size(); a-- > 0;) {
    uint64_t& side = layout.tile[a];
    layout.region.size[a] = ceil_div(array.shape[a], side) * side;
    if (!array.filters.empty()) continue;
    const bool whole = side <= room;
    if (!whole) side = array.chunk.empty() || room == 1 ? room : nearest_divisor(side, room);
    room = whole ? room / side : 1;
  }
  return {layout, array.element_bytes, {{0, array.element_bytes}}};
}

SourceStore::SourceStore(std::shared_ptr<const StoredArray> stored, const Tiling& tiling, File file)
    : TileStore(stored->array.filters.empty() ? 0 : stored->cache_id, tiling),
      stored_(std::move(stored)),
      file_(std::make_shared<OpenFile>(std::move(file))) {
  gap_bytes = kSourceGapBytes;
  is_costly = true;
  // Decoding is better shared chunk by chunk, and a shared file system may read ahead very little.
  may_stream = stored_->array.filters.empty() && file_->file.is_on_block_device();
}

std::vector<ChunkPlace> SourceStore::find(std::span<const uint64_t> chunks) const {
  auto blocks = stored_->metadata->borrow();  // they are lost if this throws
  blocks->turn_to(stored_->array.source.key());
  std::vector<ChunkPlace> places =
      find_chunks(file_->file, {stored_->array, stored_->layout, *blocks}, chunks);
  stored_->metadata->hand_back(std::move(blocks));
  return places;
}

void SourceStore::locate(std::span<const uint64_t> tiles, std::vector<StoredTile>& found) {
  const Array& array = stored_->array;
  const bool raw = array.filters.empty();
  const size_t first = found.size();
  std::vector<uint64_t> chunks;
  for (const uint64_t tile : tiles) {
    const Box box = tiling.box_of(tile);
    const uint64_t chunk = chunk_at(array, box.start);
    found.push_back({.number = tile,
                     .bytes = product(box.size) * array.element_bytes,
                     .offset = offset_in_chunk(array, box.start),
                     .flags = chunk});
    if (chunks.empty() || chunks.back() != chunk) chunks.push_back(chunk);
  }
  std::sort(chunks.begin(), chunks.end());
  chunks.erase(std::unique(chunks.begin(), chunks.end()), chunks.end());
  const std::vector<ChunkPlace> places = find(chunks);
  for (StoredTile& tile : std::span(found).subspan(first)) {
    const ChunkPlace& place =
        places[std::lower_bound(chunks.begin(), chunks.end(), tile.flags) - chunks.begin()];
    if (place.address == kNoAddress) {
      if (!array.storage) continue;  // it is only being hashed
      require_format(!array.storage->fill_value.empty());
      tile.element = array.storage->fill_value.data();
      continue;
    }
    require_format(raw ? place.bytes == stored_->layout.single.bytes : place.bytes <= 2 * kMaxTileBytes - 1);
    tile.offset += stored_->layout.format.base + place.address;
    tile.length = raw ? tile.bytes : place.bytes;
    tile.raw = raw;
    tile.flags = place.skipped_filters;
  }
}

void SourceStore::decode(const StoredTile& tile, const std::byte* stored, std::byte* to,
                         Decoder& decoder) const {
  if (!tile.raw)
    undo_filters(stored_->array.storage->filters, tile.flags, {stored, tile.length}, {to, tile.bytes},
                 decoder);
}

bool SourceStore::is_written(const Box& box) const {
  const Array& array = stored_->array;
  if (array.chunk.empty()) return true;
  const TileGrid grid(
      {{.order = source_order(array.shape.size()), .tile = array.chunk, .region = array.whole()}}, 1);
  const Box cover = grid.cover(box);
  if (product(cover.size) > kMaxCheckedChunks) return false;
  std::vector<uint64_t> chunks;
  Dims position = cover.start;
  do {
    chunks.push_back(grid.number(position));
  } while (advance(position, cover, grid.layout().order));
  const std::vector<ChunkPlace> places = find(chunks);
  return std::none_of(places.begin(), places.end(),
                      [](const ChunkPlace& place) { return place.address == kNoAddress; });
}

}  // namespace sds
