#include "core/src/original/source_store.h"

#include <array>
#include <utility>

#include "core/src/cost/direct_reads.h"
#include "core/src/os/memory_limits.h"

namespace sds {
namespace {

constexpr uint64_t kMaxCheckedChunks = 1 << 20;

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

uint64_t chunk_at(const StoredArray& array, const Dims& start) {
  uint64_t number = 0;
  for (size_t a = 0; a < array.chunk.size(); ++a)
    number = number * ceil_div(array.shape[a], array.chunk[a]) + start[a] / array.chunk[a];
  return number;
}

uint64_t offset_in_chunk(const StoredArray& array, const Dims& start) {
  const Dims& cell = array.chunk_shape();
  uint64_t elements = 0;
  for (size_t a = 0; a < cell.size(); ++a) elements = elements * cell[a] + start[a] % cell[a];
  return elements * array.element_bytes;
}

}  // namespace

// A tile is one stretch of the file, so it is whole along the fastest axes. Edge chunks are stored whole.
Tiling tiling_of(const StoredArray& array, uint64_t tile_bytes) {
  Layout layout{
      {.order = source_order(array.shape.size()), .tile = array.chunk_shape(), .region = array.whole()}};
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

Tiling tiling_for(const StoredArray& array, const Selection& selection) {
  return tiling_of(array, array.filters.empty() ? useful_tile_bytes(array, selection) : 0);
}

IndexedArray::IndexedArray(const StoredArray& described, const Storage& storage, bool may_keep)
    : array(described),
      filters(FilterChain::of(array.filters, array.filter_parameters)),
      cache_id(may_keep ? array.decoding_key() | 1 : 0) {
  const Parser* parser =
      Registered<Parser>::find([&](const Parser& each) { return each.format == array.format; });
  require_format(!array.group && !array.needs_library);
  if (parser == nullptr) throw Damaged("its format is not known");
  index = parser->open_index(storage, array, may_keep);
}

bool can_decode(const StoredArray& array) {
  return FilterChain::of(array.filters, array.filter_parameters) &&
         (array.chunk.empty() || product(array.chunk) <= kMaxTileBytes / array.element_bytes);
}

SourceStore::SourceStore(std::shared_ptr<const IndexedArray> stored, const Tiling& tiling,
                         const Storage& storage)
    : TileStore(stored->array.filters.empty() ? 0 : stored->cache_id, tiling),
      stored_(std::move(stored)),
      opened_(std::make_shared<OpenStorage>(OpenStorage{storage})) {
  require_format(stored_->index != nullptr);
  shape = &stored_->array.shape;
  gap_bytes = kSourceGapBytes;
  is_costly = true;
  // Where HDF5's cache holds the whole array, it decodes each chunk but once, and parts would lose to that.
  decodes_parts =
      stored_->filters && stored_->filters->has_blocks() &&
      product(stored_->array.shape) * stored_->array.element_bytes > stored_->array.chunk_cache_bytes;
  may_stream = stored_->array.filters.empty() && storage.reads_ahead();  // decoding is shared chunk by chunk
}

void SourceStore::locate(std::span<const uint64_t> tiles, std::vector<StoredTile>& found) {
  const StoredArray& array = stored_->array;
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
  const std::vector<ChunkPlace> places = stored_->index->find(opened_->storage, chunks);
  for (StoredTile& tile : std::span(found).subspan(first)) {
    const ChunkPlace& place =
        places[std::lower_bound(chunks.begin(), chunks.end(), tile.flags) - chunks.begin()];
    if (place.address != kNoAddress) {
      require_format(raw ? place.bytes == array.chunk_bytes() : place.bytes <= 2 * kMaxTileBytes - 1);
      tile.offset += place.address;
      tile.length = raw ? tile.bytes : place.bytes;
      tile.raw = raw;
      tile.flags = place.skipped_filters;
      if (decode_by_library) opened_->storage.start_reading(tile.offset, std::exchange(tile.length, 0));
    } else if (decodes && !array.fill_value.empty()) {
      tile.element = reinterpret_cast<const std::byte*>(array.fill_value.data());
    }
    if (!decodes) std::tie(tile.bytes, tile.raw) = std::pair(tile.length, true);
  }
}

void SourceStore::decode(const StoredTile& tile, const std::byte* stored, std::byte* to,
                         Decoder& decoder) const {
  if (watch) watch(tile, stored);
  if (tile.raw) return;
  if (decode_by_library) return decode_by_library(tiling.box_of(tile.number), to);
  if (!stored_->filters || tile.length == 0) throw Damaged("only its library can read a chunk");
  stored_->filters->undo(tile.flags, {stored, tile.length}, {to, tile.bytes}, decoder);
}

double SourceStore::decode_part(const StoredTile& tile, const std::byte* stored, std::byte* to,
                                std::span<const Box> boxes, Decoder& decoder) const {
  // A job's hash vouches for the whole chunk.
  if (watch || !stored_->filters || tile.length == 0)
    return TileStore::decode_part(tile, stored, to, boxes, decoder);
  const ChunkPart part{stored_->array.chunk, stored_->array.element_bytes, boxes};
  return stored_->filters->undo(tile.flags, {stored, tile.length}, {to, tile.bytes}, decoder, &part);
}

std::optional<std::vector<ChunkPlace>> SourceStore::places_in(const Box& box) const {
  const StoredArray& array = stored_->array;
  const TileGrid grid(
      {{.order = source_order(array.shape.size()), .tile = array.chunk, .region = array.whole()}}, 1);
  const Box cover = grid.cover(box);
  if (product(cover.size) > kMaxCheckedChunks) return std::nullopt;
  std::vector<uint64_t> chunks;
  Dims position = cover.start;
  do {
    chunks.push_back(grid.number(position));
  } while (advance(position, cover, grid.layout().order));
  return stored_->index->find(opened_->storage, chunks);
}

bool SourceStore::is_written(const Box& box) const {
  if (stored_->array.chunk.empty()) return true;
  const auto places = places_in(box);
  return places && std::ranges::count(*places, kNoAddress, &ChunkPlace::address) == 0;
}

void SourceStore::start_streaming(const Box& box) const {
  const StoredArray& array = stored_->array;
  Dims last = box.start;
  for (size_t a = 0; a < last.size(); ++a) last[a] = box.end(a) - 1;
  const uint64_t first = offset_in_chunk(array, box.start);
  const uint64_t bytes = offset_in_chunk(array, last) + array.element_bytes - first;
  const uint64_t address = stored_->index->find(opened_->storage, std::array<uint64_t, 1>{})[0].address;
  if (address != kNoAddress && bytes <= memory_to_share(1))
    opened_->storage.start_reading(address + first, bytes);
}

void SourceStore::start_reading(std::span<const uint64_t> tiles) {
  std::vector<StoredTile> found;
  if (!tiles.empty()) locate(tiles, found);
  for (const StoredTile& tile : found) {
    if (tile.length > 0) opened_->storage.start_reading(tile.offset, tile.length);
  }
}

void SourceStore::start_reading(const Box& box) const {
  std::vector<Extent> extents;
  for (const ChunkPlace& place : places_in(box).value_or(std::vector<ChunkPlace>())) {
    if (place.address != kNoAddress) extents.push_back({0, place.address, place.bytes});
  }
  plan_extents(extents, gap_bytes, kWindowBytes);
  request(extents);
}

}  // namespace sds
