// The original, read by SDS. It needs no home, so it judges a read by its shape, and only by the cost model
// where there is a replica to compare with.
#include "core/src/cost/direct_reads.h"
#include "core/src/geometry/line.h"
#include "core/src/geometry/raster.h"
#include "core/src/geometry/stepper.h"
#include "core/src/os/lock.h"
#include "core/src/reading/request.h"

namespace sds {
namespace {

constexpr uint64_t kAheadBytes = 16 << 20;
constexpr uint64_t kMaxTilesAhead = 256;
constexpr uint64_t kGuessedBytes = 5 << 20;
constexpr uint64_t kMaxGuessedTiles = 2048;
constexpr uint64_t kLargeChunkBytes = 64 << 10;
constexpr double kNearlyAll = 0.75;  // the rest is mostly the padding of edge chunks

// A store with all that it refers to, for decoding ahead after the read has ended.
struct LastingStore {
  LastingStore(const std::shared_ptr<const IndexedArray>& stored, const Selection& selection,
               const Storage& storage)
      : tiling(tiling_for(stored->array, selection)), store(stored, tiling, storage) {}

  Tiling tiling;
  SourceStore store;
};

class DirectCandidate final : public Candidate {
 public:
  explicit DirectCandidate(const Candidates& found) : Candidate(found, nullptr) {}

  Estimate estimate(const Run& run) const override {
    const StoredArray& array = found.array;
    if (!gains_over_library(run)) return {Fallback::ORIGINAL_IS_CHEAPER, {}, {}, {}};
    if (!found.has_replicas) return {};
    return estimate_in(direct_placement(array), Dims(array.shape.size(), 0), array.chunk, run,
                       run.selection());
  }

  Fetch begin(const Run& run, const Storage& storage,
              const std::optional<Seconds>& /*rival*/) const override {
    if (!storage.holds(found.array.source)) return {};
    if (run.request.collective && !gains_over_library(run, storage.reads_ahead())) return {};
    if (found.array.is_virtual()) return run.request.caller.resolve(run.selection());
    const std::shared_ptr<const IndexedArray> stored = stored_.get(found, storage);
    if (!stored->index) return {};  // HDF5 fills the result in a way of its own
    const auto lasting = std::make_shared<LastingStore>(stored, run.selection(), storage);
    const std::shared_ptr<SourceStore> store(lasting, &lasting->store);
    if (has_read_.exchange(true) && is_better_kept_by_library(run, store->id != 0)) return {};
    if (!stored->filters && !decode_by_library(*store, run)) return {};
    if (found.array.fill_value.empty() && !store->is_written(run.selection().bounds())) return {};
    if (run.request.is_by_mpi_io && !has_streamed_ &&
        is_span_worth_streaming(found.array, run.selection(), local_ranks()) && !storage.reads_ahead() &&
        !has_streamed_.exchange(true))
      store->start_streaming(run.selection().bounds());
    if (found.array.source.is_remote()) {
      fault_of([&] { request_guesses(*store, run.selection()); });
    } else if (store->id != 0) {
      fault_of([&] { request_ahead(*store, run.selection()); });
    }
    return [this, store](const Selection& part, std::span<const Target> targets, std::byte* to) {
      Pipeline& pipeline = found.resources.pipeline;
      pipeline.read(*store, part, targets, to);
      if (store->id != 0) fault_of([&] { pipeline.prefetcher().load(store); });
    };
  }

 private:
  // For a filter that only the library has. Going chunk by chunk is a little slower than the library's own
  // read, so it has to be likely that the cache repays that.
  bool decode_by_library(SourceStore& store, const Run& run) const {
    LibraryChunks* library = run.request.caller.library_chunks();
    if (library == nullptr) return false;
    store.decode_by_library = [library](const Box& chunk, std::byte* to) { library->decode(chunk, to); };
    const bool leaves_most = found.array.cover_of(run.selection()).is_mostly_left();
    if (found.resources.environment.routing == Environment::Routing::kOriginal ||
        (store.id != 0 && (leaves_most || found.array.chunk_bytes() >= kLargeChunkBytes)))
      return true;
    if (!leaves_most) store.start_reading(run.selection().bounds());
    return false;
  }

  void request_ahead(SourceStore& store, const Selection& selection) const {
    if (selection.kind() != Selection::Kind::kSlab) return;
    Pipeline& pipeline = found.resources.pipeline;
    const std::shared_ptr<SharedChunks> shared = pipeline.sharing().chunks();
    const uint64_t room = std::max(pipeline.cache().ceiling_for_chunks(), shared ? shared->ceiling() : 0) / 4;
    const uint64_t chunk_bytes = store.tiling.bytes_of(0);
    if (chunk_bytes > room) return;
    const uint64_t most = std::clamp<uint64_t>(std::min(kAheadBytes, room) / chunk_bytes, 1, kMaxTilesAhead);
    std::vector<uint64_t> tiles;
    {
      const Lock lock;
      tiles = stepper_.follow(store.tiling.grid, selection.bounds(), most);
    }
    std::erase_if(tiles, [&](uint64_t tile) { return pipeline.cache().contains({store.id, tile}); });
    if (tiles.empty()) return;
    const double share = found.array.cover_of(selection).taken_share;
    pipeline.prefetcher().request(store, tiles, 2 * std::max(most * chunk_bytes, std::min(kAheadBytes, room)),
                                  shared, share > kNearlyAll ? 1 : share);
  }

  // A round trip costs far more than decoding, so a guess pays even where reads keep no step. Its bytes may
  // be paid for, though, so they are few beside those that have been read.
  void request_guesses(SourceStore& store, const Selection& selection) const {
    if (selection.kind() != Selection::Kind::kSlab) return;
    const TileGrid& grid = store.tiling.grid;
    const uint64_t tile_bytes =
        std::clamp<uint64_t>(found.array.source.size / product(grid.counts()), 1, store.tiling.bytes_of(0));
    std::vector<uint64_t> tiles;
    {
      const Lock lock;
      const uint64_t bytes = std::min(kAheadBytes, kGuessedBytes + line_.tiles_read() * tile_bytes / 4);
      const uint64_t most = std::min(ceil_div(bytes, tile_bytes), kMaxGuessedTiles);
      tiles = line_.follow(grid, selection.bounds(), most, found.resources.last_line_reads);
      raster_.follow(grid, selection.bounds(), most, tiles);
    }
    std::ranges::sort(tiles);
    tiles.erase(std::unique(tiles.begin(), tiles.end()), tiles.end());
    std::erase_if(tiles, [&](uint64_t tile) {
      return found.resources.pipeline.cache().contains({store.id, tile});
    });
    store.start_reading(tiles);
  }

  LazyIndex stored_;
  // These need the lock.
  mutable Stepper stepper_;
  mutable Line line_;
  mutable Raster raster_;
  mutable std::atomic<bool> has_read_ = false;
  mutable std::atomic<bool> has_streamed_ = false;
};

void add_direct(Candidates& found) {
  if (may_read_directly(found.resources.environment, found.array, found.has_library))
    found.all.push_back(std::make_unique<DirectCandidate>(found));
}

const Registered<CandidateKind> kDirectKind({add_direct});

}  // namespace
}  // namespace sds
