// The original, where only the caller's library can reach its bytes: in memory, in several files, or behind a
// Python object. The library fetches chunks, and SDS decodes them. Such a source has no version, so the
// cache knows a chunk by the hash of its stored bytes.
#include <cstring>

#include "core/src/geometry/touched_tiles.h"
#include "core/src/kernels/checksum.h"
#include "core/src/os/lock.h"
#include "core/src/os/memory_limits.h"
#include "core/src/reading/request.h"

namespace sds {
namespace {

constexpr uint64_t kFetchedBytes = 64 << 20;  // of the chunks in hand at once, were they decoded

// Fetching may be far slower than decoding, so a chunk that the library would still have in its own cache is
// not fetched again for its hash. It needs the lock.
class RecentHashes {
 public:
  uint64_t opening() const { return opening_; }
  void keep_for(uint64_t opening, uint64_t most_chunks) {
    if (opening_.exchange(opening) != opening || entries_.size() > kMaxEntries) entries_.clear();
    most_chunks_ = most_chunks;
  }
  std::optional<StrongHash> find(uint64_t tile) {
    const auto found = entries_.find(tile);
    if (found == entries_.end() || fetches_ - found->second.fetch >= most_chunks_) return std::nullopt;
    return found->second.hash;
  }
  void add(uint64_t tile, const StrongHash& hash) { entries_[tile] = {hash, ++fetches_}; }

 private:
  static constexpr size_t kMaxEntries = 1 << 14;
  struct Entry {
    StrongHash hash;
    uint64_t fetch;
  };

  std::unordered_map<uint64_t, Entry> entries_;
  std::atomic<uint64_t> opening_ = 0;
  uint64_t most_chunks_ = 0;
  uint64_t fetches_ = 0;
};

// It is its own storage, in which each chunk that it has in hand lies at a multiple of kSpacing.
class FetchedStore final : public TileStore, private Storage {
 public:
  FetchedStore(const StoredArray& array, const FilterChain& filters, const Tiling& tiling,
               LibraryChunks& library, RecentHashes& recent)
      : TileStore(array.decoding_key() | 1, tiling),
        array_(array),
        filters_(filters),
        library_(library),
        recent_(recent) {
    shape = &array.shape;
    is_costly = true;
    may_stream = false;
  }

  // Lets go of the chunks that it has in hand.
  void turn_to(const std::vector<uint64_t>& tiles) {
    in_hand_.clear();
    only = &tiles;
  }

  TileCache::Key cache_key(uint64_t tile) override {
    std::optional<StrongHash> hash;
    if (const Lock lock; !in_hand_.contains(tile)) hash = recent_.find(tile);
    if (!hash) hash = fetch(tile).hash;
    return {(*hash)[0], (*hash)[1]};
  }

  void locate(std::span<const uint64_t> tiles, std::vector<StoredTile>& found) override {
    for (const uint64_t tile : tiles) {
      const LibraryChunks::Stored& stored = fetch(tile).stored;
      const uint64_t position = std::ranges::lower_bound(*only, tile) - only->begin();
      found.push_back({.number = tile,
                       .bytes = tiling.bytes_of(tile),
                       .offset = position * kSpacing,
                       .length = stored.bytes,
                       .flags = stored.skipped_filters});
      // Otherwise HDF5 may leave some bytes of the result alone where nothing was written.
      require_format(stored.bytes > 0 || (!array_.fill_value.empty() && array_.members.empty()));
    }
  }

  std::shared_ptr<OpenStorage> open(uint64_t /*file*/, bool /*own*/) const override { return opened_; }
  void decode(const StoredTile& tile, const std::byte* stored, std::byte* to,
              Decoder& decoder) const override {
    if (tile.length == 0) return library_.decode(tiling.box_of(tile.number), to);
    filters_.undo(tile.flags, {stored, tile.length}, {to, tile.bytes}, decoder);
  }

 private:
  static constexpr uint64_t kSpacing = 4 * kMaxTileBytes;
  struct InHand {
    LibraryChunks::Stored stored;
    StrongHash hash;
  };

  const InHand& fetch(uint64_t tile) {
    if (const auto found = in_hand_.find(tile); found != in_hand_.end()) return found->second;
    LibraryChunks::Stored stored = library_.fetch(tiling.box_of(tile).start);
    static constinit std::atomic<uint64_t> unknown_chunks =
        0;  // each has a key that is never asked for again
    const StrongHash hash = stored.bytes > 0
                                ? strong_hash(stored.data.get(), stored.bytes, id + stored.skipped_filters)
                                : StrongHash{0, ++unknown_chunks};
    if (const Lock lock; stored.bytes > 0) recent_.add(tile, hash);
    return in_hand_[tile] = {std::move(stored), hash};
  }

  void read(uint64_t offset, std::byte* to, size_t bytes) const override {
    std::memcpy(to, in_hand_.at((*only)[offset / kSpacing]).stored.data.get(), bytes);
  }
  void start_reading(uint64_t /*offset*/, uint64_t /*bytes*/) const override {}
  bool reads_ahead() const override { return false; }
  Version version() const override { return {}; }
  bool expose_writes(Waiting /*waiting*/) const override { return false; }

  const StoredArray& array_;
  const FilterChain& filters_;
  LibraryChunks& library_;
  RecentHashes& recent_;
  std::unordered_map<uint64_t, InHand> in_hand_;
  const std::shared_ptr<OpenStorage> opened_ = std::make_shared<OpenStorage>(OpenStorage{*this});
};

class FetchedCandidate final : public Candidate {
 public:
  FetchedCandidate(const Candidates& found, FilterChain filters)
      : Candidate(found, nullptr), filters_(std::move(filters)), tiling_(tiling_of(found.array, 0)) {}

  Estimate estimate(const Run& run) const override {
    return gains_over_library(run) ? Estimate() : Estimate{Fallback::ORIGINAL_IS_CHEAPER, {}, {}, {}};
  }

  Fetch begin(const Run& run, const Storage& /*storage*/,
              const std::optional<Seconds>& /*rival*/) const override {
    LibraryChunks* library = run.request.caller.library_chunks();
    if (library == nullptr || is_better_kept_by_library(run, true)) return {};
    // What the library would fetch only once, SDS must not fetch twice.
    const uint64_t library_bytes = found.array.chunk_cache_bytes;
    const bool library_would_keep = found.array.cover_of(run.selection().bounds()).bytes <= library_bytes;
    if (library_would_keep && library_bytes > found.resources.pipeline.cache().ceiling_for_chunks())
      return {};
    const uint64_t chunk_bytes = found.array.chunk_bytes();
    const uint64_t opening = library->is_fixed ? 0 : library->opening_after(recent_.opening());
    {
      const Lock lock;
      library->is_fixed ? recent_.keep_for(0, UINT64_MAX)
                        : recent_.keep_for(opening, found.array.chunk_cache_bytes / chunk_bytes);
    }
    return [=, this](const Selection& part, std::span<const Target> targets, std::byte* to) {
      const std::vector<uint64_t> all = touched_tiles(tiling_.grid, part);
      const uint64_t room = working_memory(std::min(kFetchedBytes, all.size() * chunk_bytes));
      const size_t at_once = std::max<uint64_t>(1, room / chunk_bytes);
      FetchedStore store(found.array, filters_, tiling_, *library, recent_);
      store.keeps_used_up = library_would_keep;
      for (size_t first = 0; first < all.size(); first += at_once) {
        const std::vector<uint64_t> some(&all[first], all.data() + std::min(first + at_once, all.size()));
        store.turn_to(some);
        found.resources.pipeline.read(store, part, targets, to);
      }
    };
  }

 private:
  const FilterChain filters_;
  const Tiling tiling_;
  mutable RecentHashes recent_;
};

void add_fetched(Candidates& found) {
  const StoredArray& array = found.array;
  if (array.source.is_known() || array.filters.empty() || !can_decode(array) ||
      !is_worth_reading(found.resources.environment, array, found.has_library))
    return;
  if (auto filters = FilterChain::of(array.filters, array.filter_parameters))
    found.all.push_back(std::make_unique<FetchedCandidate>(found, std::move(*filters)));
}

const Registered<CandidateKind> kFetchedKind({add_fetched});

}  // namespace
}  // namespace sds
