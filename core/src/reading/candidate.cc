#include "core/src/reading/candidate.h"

#include <utility>

#include "core/src/os/lock.h"
#include "core/src/os/mapped_writes.h"
#include "core/src/os/threads.h"

namespace sds {
namespace {

constexpr double kGuardingSeconds = 50e-6;  // of starting the thread that fetches from a shared home

constinit const CandidateKind* first_kind = nullptr;

}  // namespace

CandidateKind::CandidateKind(void (*add)(Candidates&)) : add(add), next(std::exchange(first_kind, this)) {}

std::shared_ptr<const Candidates> Candidates::find(Resources& resources,
                                                   const std::shared_ptr<const Route>& route,
                                                   const Array& array) {
  const auto found =
      std::make_shared<Candidates>(Candidates{resources, route ? route : resources.no_route, array});
  for (const CandidateKind* kind = first_kind; kind != nullptr; kind = kind->next) kind->add(*found);
  found->has_replicas =
      std::any_of(found->all.begin(), found->all.end(), [](auto& each) { return each->replica != nullptr; });
  if (found->has_replicas) found->threads = allowed_threads();
  return found;
}

void Candidates::learn_from(const Array& held) {
  array.stored_bytes = held.stored_bytes;
  array.undefined = held.undefined;
  array.decode_factor = held.decode_factor;
  array.storage_factor = held.storage_factor;
  array.written = held.written;
  array.written_chunks = held.written_chunks;
}

bool may_read_directly(const Environment& environment, const Array& array) {
  if (!environment.accelerate || !array.storage || !can_undo(array.storage->filters)) return false;
  if (!array.chunk.empty() && product(array.chunk) > kMaxTileBytes / array.element_bytes) return false;
  return environment.routing == Environment::Routing::kOriginal || array.storage->has_no_library ||
         product(array.shape) * array.element_bytes >= kLeastBytes;
}

Estimate Candidate::estimate_in(const Placement& placement, const Dims& origin, const Dims& cell,
                                const Request& request, const Selection& selection) const {
  Estimate estimate;
  if (selection.elements() == 0) return estimate;
  Access access = Access::of(selection);
  access.processes = request.processes;
  access.collective = request.collective;
  access.members = request.members;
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

Estimate Candidate::estimate_in_replica(const Request& request, const Selection& selection) const {
  const Layout& layout = replica->manifest.layout;
  if (selection.elements() > 0 && !layout.region.contains(selection.bounds()))
    return {Fallback::OUTSIDE_REGION, {}, {}, {}};
  Estimate estimate = estimate_in(replica->placement(found.route->tile_cache_bytes), layout.region.start,
                                  layout.tile, request, selection);
  if (!found.resources.home.is_local()) estimate.seconds.fetch += kGuardingSeconds;
  return estimate;
}

Placement Candidate::direct_placement(const Dataset& dataset) const {
  return {dataset,
          nullptr,
          found.route->striping,
          dataset.filters.empty() ? 0 : found.route->tile_cache_bytes,
          {},
          found.threads};
}

std::shared_ptr<const StoredArray> LazyStoredArray::get(const Candidates& found, int descriptor) const {
  if (const Lock lock; stored_) return stored_;
  const bool settled = found.array.source.has_settled() &&
                       expose_mapped_writes(descriptor, Waiting::kBrief) &&
                       found.array.source.is_behind(descriptor);
  auto stored = std::make_shared<const StoredArray>(
      StoredArray{found.array, read_data_layout(File::borrow(descriptor), found.array),
                  settled ? found.resources.metadata : std::make_shared<MetadataCache>(),
                  settled ? found.array.decoding_key() | 1 : 0});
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
