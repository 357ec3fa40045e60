#include "core/src/tiles/tile_fetcher.h"

#include <cstring>
#include <mutex>

#include "core/src/os/busy_processes.h"
#include "core/src/os/memory_limits.h"
#include "core/src/os/threads.h"

namespace sds {
namespace {

constexpr uint64_t kKeptBufferBytes = 4 << 20;
constexpr uint64_t kDecodingBytes = 256 << 20;   // of the tiles that threads have in hand at once
constexpr uint64_t kCopiesOfATile = 3;           // as it is stored, between two filters, and decoded
constexpr uint64_t kFreshTileBytes = 128 << 10;  // for less, a call costs more than page faults might
// Less work does not repay starting a thread.
constexpr uint64_t kRawBytesPerThread = 1 << 20;
constexpr uint64_t kEncodedBytesPerThread = 256 << 10;

}  // namespace

void TileFetcher::hand_over(const TileStore& store, const Wanted& wanted, const std::byte* stored,
                            Workspace& workspace, Receiver& receiver) const {
  const StoredTile& tile = *wanted.tile;
  std::byte* decoded =
      wanted.place != nullptr || tile.raw ? wanted.place : workspace.decoded.reserve(tile.bytes);
  if (!tile.raw && wanted.place != nullptr && tile.bytes >= kFreshTileBytes)
    prepare_for_writing(decoded, tile.bytes);
  const size_t position = &tile - tiles_.data();
  if (const std::span<const Box> part = receiver.part_of(position); !part.empty()) {
    const double share = store.decode_part(tile, stored, decoded, part, workspace.decoder);
    return receiver.receive_part(position, tile, decoded, share);
  }
  store.decode(tile, stored, decoded, workspace.decoder);
  receiver.receive(position, tile, tile.raw ? stored : decoded);
}

void TileFetcher::read_extent(const TileStore& store, const Storage& storage, const Extent& extent,
                              Workspace& workspace, Receiver& receiver) const {
  announce_work();
  std::byte* data = nullptr;
  for (Wanted wanted : std::span(wanted_).subspan(extent.first, extent.last - extent.first)) {
    if (!receiver.wants_decoded(wanted.tile - tiles_.data(), *wanted.tile, wanted.place)) continue;
    if (data == nullptr) {
      data = extent.place != nullptr ? extent.place : workspace.stored.reserve(extent.bytes);
      storage.read(extent.offset, data, extent.bytes);
    }
    hand_over(store, wanted, data + (wanted.tile->offset - extent.offset), workspace, receiver);
  }
}

// Returns how many threads are worth starting.
size_t TileFetcher::prepare_workspaces(const TileStore& store, std::span<const Extent> extents) {
  uint64_t work = 0;
  uint64_t largest = 1;
  for (const Extent& extent : extents) work += extent.bytes;
  for (const Wanted& wanted : std::span(wanted_).first(extents.back().last).subspan(extents.front().first)) {
    if (wanted.tile->raw) continue;
    work += wanted.tile->bytes * (kRawBytesPerThread / kEncodedBytesPerThread) -
            std::min(wanted.tile->length, wanted.tile->bytes);
    largest = std::max(largest, wanted.tile->bytes);
  }
  size_t threads = useful_threads(std::min<uint64_t>(
      {work / kRawBytesPerThread, extents.size(), kDecodingBytes / largest, store.most_threads}));
  threads = 1 + working_memory((threads - 1) * kCopiesOfATile * largest) / (kCopiesOfATile * largest);
  workspaces_.resize(std::max(threads, workspaces_.size()));
  return threads;
}

// Each thread reads one stretch, so that the kernel sees it as a stream.
void TileFetcher::read_streamed(const TileStore& store, std::span<const Extent> extents, Receiver& receiver) {
  const size_t threads = prepare_workspaces(store, extents);
  run_on_threads(
      threads, threads,
      [&](size_t thread, size_t stretch) {
        const auto opened = store.open(extents[0].file, true);
        for (size_t i = extents.size() * stretch / threads; i < extents.size() * (stretch + 1) / threads; ++i)
          read_extent(store, opened->storage, extents[i], workspaces_[thread], receiver);
      },
      Cores::kIdleOnes);
}

// Threads take the extents in turn, so that reading, page faults and decoding overlap. The first `requested`
// bytes are on their way already.
void TileFetcher::read_scattered(const TileStore& store, std::span<const Extent> extents, uint64_t requested,
                                 Receiver& receiver) {
  const auto opened = store.open(extents[0].file, false);
  const size_t threads = prepare_workspaces(store, extents);
  const uint64_t window = opened->storage.window_bytes();
  std::mutex window_mutex;
  size_t unrequested = 0;
  uint64_t on_their_way = 0;  // bytes of the extents that were requested and are not yet taken
  while (unrequested < extents.size() && on_their_way < requested)
    on_their_way += extents[unrequested++].bytes;
  const auto move_window_past = [&](size_t number) {
    const std::lock_guard lock(window_mutex);
    const size_t first = unrequested;
    while (unrequested < extents.size() && (on_their_way < window || unrequested <= number))
      on_their_way += extents[unrequested++].bytes;
    on_their_way -= extents[number].bytes;
    return extents.subspan(first, unrequested - first);
  };
  run_on_threads(
      extents.size(), threads,
      [&](size_t thread, size_t number) {
        for (const Extent& ahead : move_window_past(number))
          opened->storage.start_reading(ahead.offset, ahead.bytes);
        read_extent(store, opened->storage, extents[number], workspaces_[thread], receiver);
      },
      Cores::kIdleOnes);
}

// Tiles that take no space are handed over at once.
void TileFetcher::plan(const TileStore& store, Receiver& receiver) {
  wanted_.clear();
  for (size_t position = 0; position < tiles_.size(); ++position) {
    if (tiles_[position].element != nullptr) {
      receiver.receive_repeated(position, tiles_[position].element);
      continue;
    }
    const Wanted wanted{&tiles_[position], receiver.place_for(position, tiles_[position])};
    wanted.tile->length > 0 ? wanted_.push_back(wanted)
                            : hand_over(store, wanted, nullptr, workspaces_[0], receiver);
  }
  const auto by_place = [](const Wanted& a, const Wanted& b) {
    return std::tie(a.tile->file, a.tile->offset) < std::tie(b.tile->file, b.tile->offset);
  };
  if (!std::is_sorted(wanted_.begin(), wanted_.end(), by_place))
    std::sort(wanted_.begin(), wanted_.end(), by_place);
  extents_.clear();
  for (size_t i = 0; i < wanted_.size(); ++i) {
    const StoredTile& tile = *wanted_[i].tile;
    extents_.push_back(
        {tile.file, tile.offset, tile.length, tile.raw ? wanted_[i].place : nullptr, i, i + 1});
  }
  plan_extents(extents_, store.gap_bytes, kReadBytes);
  if (store.may_stream) mark_streams(extents_, store.gap_bytes);
}

void TileFetcher::fetch(TileStore& store, std::span<const uint64_t> tiles, Receiver& receiver) {
  extents_.clear();
  store.start_locating(tiles, extents_);
  plan_extents(extents_, 0, kWindowBytes);
  mark_streams(extents_, 0);
  uint64_t requested = store.request(extents_);
  if (requested > 0) receiver.while_waiting(requested);
  tiles_.clear();
  store.locate(tiles, tiles_);

  plan(store, receiver);
  if (requested == 0) receiver.while_waiting(requested = store.request(extents_));
  for (std::span<const Extent> rest = extents_; !rest.empty();) {
    const std::span<const Extent> alike = rest.first(count_alike(rest));
    rest = rest.subspan(alike.size());
    if (alike[0].streamed) {
      read_streamed(store, alike, receiver);
      continue;
    }
    read_scattered(store, alike, requested, receiver);
    for (const Extent& extent : alike) requested -= std::min(requested, extent.bytes);
  }
  store.finish();
  workspaces_.resize(1);
  Workspace& kept = workspaces_[0];
  if (kept.stored.capacity() + kept.decoded.capacity() + kept.decoder.capacity() > kKeptBufferBytes)
    kept = {};
}

void TileFetcher::warm_up() { std::memset(workspaces_[0].stored.reserve(kReadBytes), 0, kReadBytes); }

}  // namespace sds
