#include "core/src/reading/candidate.h"

#include "core/src/cost/direct_reads.h"
#include "core/src/os/lock.h"
#include "core/src/os/threads.h"
#include "core/src/reading/open_array.h"

namespace sds {
namespace {

constexpr double kGuardingSeconds = 50e-6;  // of starting the thread that fetches from a shared home

}  // namespace

std::shared_ptr<const Candidates> Candidates::find(Resources& resources,
                                                   const std::shared_ptr<const Route>& route,
                                                   const StoredArray& array, bool has_library) {
  const auto found = std::make_shared<Candidates>(
      Candidates{resources, route ? route : resources.no_route, array, has_library});
  if (has_library && !array.filters.empty())
    resources.pipeline.cache().note_library_cache(array.chunk_cache_bytes);
  Registered<CandidateKind>::find([&](const CandidateKind& kind) { return kind.add(*found), false; });
  found->has_replicas =
      std::any_of(found->all.begin(), found->all.end(), [](auto& each) { return each->replica != nullptr; });
  if (found->has_replicas) found->threads = allowed_threads();
  return found;
}

void Candidates::learn_from(const StoredArray& held) {
  array.stored_bytes = held.stored_bytes;
  array.undefined = held.undefined;
  array.decode_factor = held.decode_factor;
  array.storage_factor = held.storage_factor;
  array.link.bytes_per_second = held.link.bytes_per_second;
  array.written = held.written;
  array.written_chunks = held.written_chunks;
}

bool is_worth_reading(const Environment& environment, const StoredArray& array, bool has_library) {
  const bool is_large_enough = environment.routing == Environment::Routing::kOriginal || !has_library ||
                               product(array.shape) * array.element_bytes >= kLeastBytes;
  return environment.accelerate && is_large_enough && (!array.needs_library || array.is_virtual());
}

bool may_read_directly(const Environment& environment, const StoredArray& array, bool has_library) {
  return is_worth_reading(environment, array, has_library) && array.source.is_known() &&
         (can_decode(array) || (has_library && array.chunk_bytes() <= kMaxTileBytes));
}

Estimate Candidate::estimate_in(const Placement& placement, const Dims& origin, const Dims& cell,
                                const Run& run, const Selection& selection) const {
  Estimate estimate;
  if (selection.elements() == 0) return estimate;
  Access access = Access::of(selection);
  access.processes = found.resources.environment.processes;
  access.ranks_per_core = found.resources.environment.ranks_per_core;
  access.collective = run.request.collective;
  access.members = run.request.members;
  const Cost cost = read_cost(placement, access);
  estimate.seconds = predict(found.route->coefficients, cost.features);
  if (cost.footprint > placement.cache_bytes || access.pieces > 1) return estimate;
  estimate.cached = estimate.bounds = access.bounds;
  for (size_t a = 0; a < cell.size(); ++a) {
    const uint64_t before = (access.bounds.start[a] - origin[a]) % cell[a];
    estimate.cached.start[a] -= before;
    estimate.cached.size[a] = ceil_div(before + access.bounds.size[a], cell[a]) * cell[a];
  }
  return estimate;
}

Estimate Candidate::estimate_in_replica(const Run& run, const Selection& selection) const {
  const Layout& layout = replica->manifest.layout;
  if (selection.elements() > 0 && !layout.region.contains(selection.bounds()))
    return {Fallback::OUTSIDE_REGION, {}, {}, {}};
  Estimate estimate = estimate_in(replica->placement(found.route->tile_cache_bytes), layout.region.start,
                                  layout.tile, run, selection);
  if (!found.resources.home.is_local()) estimate.seconds.fetch += kGuardingSeconds;
  return estimate;
}

Placement Candidate::direct_placement(const Dataset& dataset) const {
  return {dataset,
          nullptr,
          found.route->striping,
          dataset.filters.empty() ? 0 : found.route->tile_cache_bytes,
          {},
          can_decode(found.array) ? found.threads : 0};
}

bool Candidate::gains_over_library(const Run& run, bool is_local) const {
  if (run.selection().elements() == 0) return false;
  if (found.resources.environment.routing == Environment::Routing::kOriginal || !found.has_library)
    return true;
  if (run.request.collective)
    return is_faster_than_collective(found.array, run.selection(), found.resources.environment.processes,
                                     is_local);
  if (run.request.faster != Request::Faster::kUnknown) return run.request.faster == Request::Faster::kSds;
  if (is_faster_directly(found.array, run.selection())) return true;
  const Lock lock;
  const SmallReads& small_reads = run.parts[0].array->small_reads;
  // The library would wait for each chunk of a loop in turn.
  if (found.array.source.is_remote() && small_reads.is_in_other_chunks(run.selection().bounds())) return true;
  return small_reads.is_slow(run.selection().bounds());
}

bool Candidate::is_better_kept_by_library(const Run& run, bool may_keep) const {
  const StoredArray& array = found.array;
  if (array.filters.empty() || run.request.collective ||
      found.resources.environment.routing == Environment::Routing::kOriginal)
    return false;
  const ChunkCover cover = array.cover_of(run.selection());
  return cover.bytes <= array.chunk_cache_bytes && cover.is_mostly_left() &&
         (!may_keep || cover.bytes > found.resources.pipeline.cache().ceiling_for_chunks());
}

std::shared_ptr<const IndexedArray> LazyIndex::get(const Candidates& found, const Storage& storage) const {
  if (const Lock lock; stored_) return stored_;
  const Source& source = found.array.source;
  const bool settled =
      source.has_settled() && storage.expose_writes(Waiting::kBrief) && storage.holds(source);
  auto stored = std::make_shared<const IndexedArray>(found.array, storage, settled);
  if (const Lock lock; settled) stored_ = stored;
  return stored;
}

std::shared_ptr<const Replica> open_listed(const ListedReplica& listed, const Home& home) {
  try {
    Manifest manifest = decode_manifest(listed.manifest);
    std::string folder = home.replica_folder(manifest.id);
    return std::make_shared<const Replica>(std::move(folder), std::move(manifest));
  } catch (const Damaged&) {
    return nullptr;
  }
}

}  // namespace sds
