// The original, read by SDS. It needs no home, so it judges a read by its shape, and only by the cost model
// where there is a replica to compare with.
#include "core/src/cost/direct_reads.h"
#include "core/src/geometry/stepper.h"
#include "core/src/os/lock.h"
#include "core/src/reading/request.h"

namespace sds {
namespace {

constexpr uint64_t kAheadBytes = 16 << 20;
constexpr uint64_t kMaxTilesAhead = 256;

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
    const bool forced =
        found.resources.environment.routing == Environment::Routing::kOriginal || !found.has_library;
    if (run.selection().elements() == 0 ||
        (!forced && (run.request.collective ||
                     !is_faster_directly(array, run.selection(), run.parts[0].small_reads_are_slow))))
      return {Fallback::ORIGINAL_IS_CHEAPER, {}, {}, {}};
    if (!found.has_replicas) return {};
    return estimate_in(direct_placement(array), Dims(array.shape.size(), 0), array.chunk, run,
                       run.selection());
  }

  Fetch begin(const Run& run, const Storage& storage,
              const std::optional<Seconds>& /*rival*/) const override {
    if (!storage.holds(found.array.source)) return {};
    if (found.array.is_virtual()) return run.request.caller.resolve(run.selection());
    const std::shared_ptr<const IndexedArray> stored = stored_.get(found, storage);
    if (!stored->index) return {};  // HDF5 fills the result in a way of its own
    const auto lasting = std::make_shared<LastingStore>(stored, run.selection(), storage);
    const std::shared_ptr<SourceStore> store(lasting, &lasting->store);
    if (has_read_.exchange(true) && is_better_kept_by_hdf5(*store, run.selection())) return {};
    if (found.array.fill_value.empty() && !store->is_written(run.selection().bounds())) return {};
    if (store->id != 0) fault_of([&] { request_ahead(*store, run.selection()); });
    return [this, store](const Selection& part, std::span<const Target> targets, std::byte* to) {
      Pipeline& pipeline = found.resources.pipeline;
      pipeline.read(*store, part, targets, to);
      if (store->id != 0) fault_of([&] { pipeline.prefetcher().load(store); });
    };
  }

 private:
  // Where SDS may not keep the chunks, a loop over their parts would decode them again and again.
  bool is_better_kept_by_hdf5(const SourceStore& store, const Selection& selection) const {
    const StoredArray& array = found.array;
    if (array.filters.empty() || found.resources.environment.routing == Environment::Routing::kOriginal)
      return false;
    const double covered = static_cast<double>(product(store.tiling.grid.cover(selection.bounds()).size)) *
                           store.tiling.bytes_of(0);
    return covered <= array.chunk_cache_bytes && covered > 2.0 * selection.elements() * array.element_bytes &&
           (store.id == 0 || covered > found.resources.pipeline.cache().ceiling_for_chunks());
  }

  void request_ahead(SourceStore& store, const Selection& selection) const {
    if (selection.kind() != Selection::Kind::kSlab) return;
    Pipeline& pipeline = found.resources.pipeline;
    const uint64_t room = pipeline.cache().ceiling_for_chunks() / 4;
    const uint64_t chunk_bytes = store.tiling.bytes_of(0);
    if (chunk_bytes > room) return;
    const uint64_t most = std::clamp<uint64_t>(std::min(kAheadBytes, room) / chunk_bytes, 1, kMaxTilesAhead);
    std::vector<uint64_t> tiles;
    {
      const Lock lock;
      tiles = stepper_.follow(store.tiling.grid, selection.bounds(), most);
    }
    std::erase_if(tiles, [&](uint64_t tile) { return pipeline.cache().contains({store.id, tile}); });
    if (!tiles.empty())
      pipeline.prefetcher().request(store, tiles,
                                    2 * std::max(most * chunk_bytes, std::min(kAheadBytes, room)));
  }

  LazyIndex stored_;
  mutable Stepper stepper_;  // needs the lock
  mutable std::atomic<bool> has_read_ = false;
};

void add_direct(Candidates& found) {
  if (may_read_directly(found.resources.environment, found.array, found.has_library))
    found.all.push_back(std::make_unique<DirectCandidate>(found));
}

const Registered<CandidateKind> kDirectKind({add_direct});

}  // namespace
}  // namespace sds
