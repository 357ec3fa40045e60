#include "core/src/tiles/tile_reader.h"

#include <cstring>
#include <utility>

#include "core/src/geometry/touched_tiles.h"
#include "core/src/os/busy_processes.h"

namespace sds {
namespace {

constexpr size_t kVisitsAtOnce = 1 << 17;
constexpr size_t kTilesAtOnce = 2048;
constexpr uint64_t kLargeBytes = 32 << 10;
constexpr uint64_t kLeastBytesForParts = 256 << 10;  // a smaller tile has few blocks
constexpr size_t kMostBoxesInPart = 32;

TileCache::Data copy_of(const std::byte* data, size_t bytes) {
  const auto copy = std::make_shared_for_overwrite<std::byte[]>(bytes);
  std::memcpy(copy.get(), data, bytes);
  return copy;
}

}  // namespace

uint64_t TileReader::read(TileStore& store, const Selection& selection, std::span<const Target> targets,
                          std::byte* to, const Fetching& fetching) {
  const Tiling& tiling = store.tiling;
  const Extractor extractor(tiling, selection, targets, to);
  store_ = &store;
  extractor_ = &extractor;
  fetching_ = &fetching;
  prepared_bytes_ = tiles_fetched_ = 0;
  if (store.id != 0) cache_.begin_read();
  shared_ = store.id != 0 && store.is_costly ? sharing_.chunks() : nullptr;
  if (shared_) shared_->tidy_if_due();
  announce_work();
  if (store.decodes_parts) partial_decodes_.begin_read();
  for (size_t field = 0; field < tiling.fields.size(); ++field) {
    if (extractor.needs(tiling.fields[field])) add_visits(field * tiling.tiles_per_field, selection);
  }
  serve_visits();
  shared_.reset();
  return tiles_fetched_;
}

void TileReader::add_visit(const Visit& visit) {
  visits_.push_back(visit);
  if (visits_.size() == kVisitsAtOnce) serve_visits();
}

void TileReader::add_visits(uint64_t first_tile, const Selection& selection) {
  const TileGrid& grid = store_->tiling.grid;
  const std::vector<uint64_t>* only = store_->only;
  for_each_touched_tile(grid, selection, grid.layout().region, [&](uint64_t tile, uint64_t piece) {
    if (only == nullptr || std::binary_search(only->begin(), only->end(), tile))
      add_visit({first_tile + tile, piece});
  });
}

bool TileReader::admit(const TileCache::Key& key, size_t bytes, bool promising) {
  return cache_.admit(key, bytes, store_->is_costly, promising || store_->keeps_used_up);
}

bool TileReader::serve_from_memory(const TileCache::Key& key, std::span<const Visit> visits) {
  TileCache::Data data = cache_.find(key);
  if (data) return extractor_->extract(visits, data.get()), true;
  data = prefetcher_.take(key);
  if (!data && !shared_) return false;
  const SharedChunks::Use use{store_->tiling.bytes_of(visits[0].tile), taken_share(visits)};
  if (!data && !(data = shared_->find(key, use))) return false;
  extractor_->extract(visits, data.get());
  if (admit(key, use.bytes, !use.is_whole())) keep(key, use.bytes, std::move(data));
  return true;
}

void TileReader::keep(const TileCache::Key& key, uint64_t bytes, TileCache::Data data) {
  cache_.fill(key, shared_ && shared_->is_crowded() ? copy_of(data.get(), bytes) : std::move(data));
}

void TileReader::serve_visits() {
  const auto by_tile = [](const Visit& a, const Visit& b) { return a.tile < b.tile; };
  if (!std::is_sorted(visits_.begin(), visits_.end(), by_tile))
    std::sort(visits_.begin(), visits_.end(), by_tile);
  for (size_t first = 0, last = 1; first < visits_.size(); first = last++) {
    const uint64_t tile = visits_[first].tile;
    while (last < visits_.size() && visits_[last].tile == tile) ++last;
    const std::span<const Visit> visits(&visits_[first], last - first);
    if (store_->id != 0 && serve_from_memory(store_->cache_key(tile), visits)) continue;
    missing_tiles_.push_back(tile);
    missing_.push_back({visits});
    if (missing_.size() == kTilesAtOnce) fetch_missing();
  }
  fetch_missing();
  visits_.clear();
}

void TileReader::fetch_missing() {
  if (missing_.empty()) return;
  const bool are_chunks = store_->id != 0 && store_->is_costly;
  sharing_.count_work(missing_.size() * store_->tiling.bytes_of(missing_tiles_[0]), are_chunks);
  if (are_chunks && !shared_) shared_ = sharing_.chunks();
  tiles_fetched_ += missing_.size();
  may_wait_ = true;
  fetch_listed();
  may_wait_ = false;
  if (!missing_.empty()) fetch_listed();
}

// What stays listed is what other processes have begun to decode and not finished.
void TileReader::fetch_listed() {
  *fetching_ ? (*fetching_)(missing_tiles_, *this) : fetcher_.fetch(*store_, missing_tiles_, *this);
  awaited_.clear();
  missing_tiles_.clear();
  for (Missing& missing : missing_) {
    if (missing.is_postponed) partial_decodes_.add(missing.key, missing.decoded_share);
    // Processes that step through the same chunks would otherwise all wait for one of them.
    while (missing.shared && !missing.shared->is_ready() &&
           prefetcher_.decode_one(*store_, fetcher_.decoder())) {
    }
    if (missing.shared && missing.shared->wait()) take_shared(missing);
    if (!missing.shared) continue;
    missing_[missing_tiles_.size()] = {missing.visits};
    missing_tiles_.push_back(missing.visits[0].tile);
  }
  missing_.resize(missing_tiles_.size());
}

void TileReader::take_shared(Missing& missing) {
  TileCache::Data data = SharedChunks::Entry::data_of(std::exchange(missing.shared, nullptr));
  extractor_->extract(missing.visits, data.get());
  if (missing.is_admitted)
    keep(missing.key, store_->tiling.bytes_of(missing.visits[0].tile), std::move(data));
}

// As the read goes, since their space cannot be used again until then.
void TileReader::take_those_ready() {
  for (std::unique_lock lock(awaited_mutex_);; lock.lock()) {
    const auto ready =
        std::ranges::find_if(awaited_, [&](size_t at) { return missing_[at].shared->is_ready(); });
    if (ready == awaited_.end()) return;
    const size_t position = *ready;
    awaited_.erase(ready);
    lock.unlock();
    take_shared(missing_[position]);
  }
}

// A process passes over a chunk that another is decoding, so those that need the same ones take turns.
bool TileReader::wants_decoded(size_t position, const StoredTile& tile, std::byte*& place) {
  Missing& missing = missing_[position];
  if (!missing.may_share) return true;
  take_those_ready();
  shared_->tidy_if_due();
  auto entry = shared_->claim(missing.key, {tile.bytes, taken_share(missing.visits), missing.is_admitted});
  if (entry && entry->place() != nullptr) {
    std::tie(place, missing.in_place) = std::pair(entry->place(), false);
    missing.shared = std::move(entry);
    return true;
  }
  if (entry && may_wait_) {
    missing.shared = std::move(entry);
    const std::lock_guard lock(awaited_mutex_);
    awaited_.push_back(position);
    return false;
  }
  if (missing.is_admitted)
    place = (missing.for_cache = std::make_shared_for_overwrite<std::byte[]>(tile.bytes)).get();
  return true;
}

// Fresh memory costs about as much to map as its data does to fetch, so let the two overlap.
void TileReader::while_waiting(uint64_t bytes) {
  const std::span<std::byte> rest = extractor_->result().subspan(prepared_bytes_);
  bytes = std::min(bytes, rest.size());
  if (bytes >= kLargeBytes) prepare_for_writing(rest.data(), bytes);
  prepared_bytes_ += bytes;
}

// What the visits take of a large tile, if that is little. Otherwise nothing.
std::vector<Box> TileReader::small_part(std::span<const Visit> visits, const StoredTile& tile) const {
  if (tile.bytes < kLeastBytesForParts || visits.size() > kMostBoxesInPart) return {};
  std::vector<Box> boxes = extractor_->boxes_in_tile(visits);
  uint64_t bytes = 0;
  for (const Box& box : boxes) bytes += product(box.size) * store_->tiling.field_of(tile.number).bytes;
  if (bytes > tile.bytes / 4) boxes.clear();
  return boxes;
}

std::byte* TileReader::place_for(size_t position, const StoredTile& tile) {
  Missing& missing = missing_[position];
  missing.key = store_->cache_key(tile.number);  // it may have changed as the tile was located
  std::byte* place = extractor_->place_of(missing.visits);
  missing.in_place = place != nullptr;
  // With no stored bytes it is the library that decodes, and each program may have a filter of its own.
  missing.may_share = shared_ && tile.length > 0 && !tile.raw;
  if (missing.in_place || tile.raw) return place;
  if (store_->decodes_parts) missing.part = small_part(missing.visits, tile);
  if (store_->id == 0) return nullptr;
  missing.is_postponed = !missing.part.empty() && !partial_decodes_.is_due_whole(missing.key);
  missing.is_admitted = !missing.is_postponed &&
                        admit(missing.key, tile.bytes, store_->is_costly && taken_share(missing.visits) < 1);
  if (missing.is_admitted) missing.part.clear();
  missing.may_share = missing.may_share && missing.part.empty();
  if (missing.is_admitted && !missing.may_share)
    missing.for_cache = std::make_shared_for_overwrite<std::byte[]>(tile.bytes);
  return missing.for_cache.get();
}

void TileReader::receive_part(size_t position, const StoredTile& tile, const std::byte* data, double share) {
  Missing& missing = missing_[position];
  extractor_->extract(missing.visits, data);
  missing.decoded_share = share;
  if (share == 1 && missing.is_postponed) keep_copy(missing.key, tile, data, true);
}

void TileReader::receive_repeated(size_t position, const std::byte* element) {
  extractor_->fill(missing_[position].visits, element);
}

void TileReader::receive(size_t position, const StoredTile& tile, const std::byte* data) {
  Missing& missing = missing_[position];
  if (missing.shared) {
    missing.shared->publish();
    return take_shared(missing);
  }
  if (!missing.in_place) extractor_->extract(missing.visits, data);
  if (missing.for_cache) return cache_.fill(missing.key, missing.for_cache);
  // For a large tile that is read whole and is cheap to decode, the page cache does as well as ours would.
  const bool wanted = missing.in_place ? tile.bytes < kLargeBytes || store_->is_costly : tile.raw;
  if (store_->id != 0 && wanted) keep_copy(missing.key, tile, data, false);
}

void TileReader::keep_copy(const TileCache::Key& key, const StoredTile& tile, const std::byte* data,
                           bool promising) {
  if (admit(key, tile.bytes, promising)) cache_.fill(key, copy_of(data, tile.bytes));
}

}  // namespace sds
