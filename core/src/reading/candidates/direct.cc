// The original, read by SDS. It needs no home, so it judges a read by its shape, and only by the cost model
// where there is a replica to compare with.
#include "core/src/cost/direct_reads.h"
#include "core/src/geometry/stepper.h"
#include "core/src/original/source_store.h"
#include "core/src/os/lock.h"
#include "core/src/reading/candidate.h"

namespace sds {
namespace {

constexpr uint64_t kAheadBytes = 16 << 20;
constexpr uint64_t kMaxTilesAhead = 256;

// A store with all that it refers to, for reading ahead after the program has closed the file.
struct LastingStore {
  LastingStore(const std::shared_ptr<const StoredArray>& stored, File file)
      : tiling(tiling_of(stored->array, 0)), store(stored, tiling, std::move(file)) {}

  Tiling tiling;
  SourceStore store;
};

class DirectCandidate final : public Candidate {
 public:
  explicit DirectCandidate(const Candidates& found) : Candidate(found, nullptr) {}

  Estimate estimate(const Request& request) const override {
    const Array& array = found.array;
    const bool forced = found.resources.environment.routing == Environment::Routing::kOriginal ||
                        array.storage->has_no_library;
    if (request.selection.elements() == 0 ||
        (!forced &&
         (request.collective || !is_faster_directly(array, request.selection, request.small_reads_are_slow))))
      return {Fallback::ORIGINAL_IS_CHEAPER, {}, {}, {}};
    if (!found.has_replicas) return {};
    return estimate_in(direct_placement(array), Dims(array.shape.size(), 0), array.chunk, request,
                       request.selection);
  }

  Fetch begin(const Request& request, const Seconds* /*rival*/) const override {
    if (!found.array.source.is_behind(request.descriptor)) return {};
    const std::shared_ptr<const StoredArray> stored = stored_.get(found, request.descriptor);
    if (stored->layout.address == kNoAddress) return {};  // HDF5 fills the result in a way of its own
    const uint64_t tile_bytes =
        found.array.filters.empty() ? useful_tile_bytes(found.array, request.selection) : 0;
    const auto tiling = std::make_shared<const Tiling>(tiling_of(found.array, tile_bytes));
    const auto store = std::make_shared<SourceStore>(stored, *tiling, File::borrow(request.descriptor));
    if (found.array.storage->fill_value.empty() && !store->is_written(request.selection.bounds())) return {};
    if (store->id != 0) read_ahead(stored, *tiling, request);
    return [this, tiling, store](const Selection& part, std::span<const Target> targets, std::byte* to) {
      found.resources.pipeline.read(*store, part, targets, to);
    };
  }

 private:
  void read_ahead(const std::shared_ptr<const StoredArray>& stored, const Tiling& tiling,
                  const Request& request) const {
    Pipeline& pipeline = found.resources.pipeline;
    const uint64_t room = pipeline.cache().ceiling() / 4;
    const uint64_t chunk_bytes = tiling.bytes_of(0);
    if (request.selection.kind() != Selection::Kind::kSlab || chunk_bytes > room) return;
    const uint64_t most = std::clamp<uint64_t>(std::min(kAheadBytes, room) / chunk_bytes, 1, kMaxTilesAhead);
    std::vector<uint64_t> tiles;
    {
      const Lock lock;
      tiles = stepper_.follow(tiling.grid, request.selection.bounds(), most);
    }
    std::erase_if(tiles, [&](uint64_t tile) { return pipeline.cache().contains({stored->cache_id, tile}); });
    if (tiles.empty()) return;
    outcome_of([&] {
      const auto lasting = std::make_shared<LastingStore>(stored, File::reopen(request.descriptor));
      pipeline.prefetcher().add({lasting, &lasting->store}, tiles,
                                2 * std::max(most * chunk_bytes, std::min(kAheadBytes, room)));
    });
  }

  LazyStoredArray stored_;
  mutable Stepper stepper_;  // needs the lock
};

void add_direct(Candidates& found) {
  if (!found.array.is_virtual() && may_read_directly(found.resources.environment, found.array))
    found.all.push_back(std::make_unique<DirectCandidate>(found));
}

const CandidateKind kDirectKind(add_direct);

}  // namespace
}  // namespace sds
