// A replica of one array, or of a region of it, in tiles.
#include "core/src/original/mapped_files.h"
#include "core/src/os/mounts.h"
#include "core/src/reading/candidate.h"

namespace sds {
namespace {

constexpr double kCallsPerMappedFile = 2;  // to the kernel, to check that it has not changed

class TiledCandidate final : public Candidate {
 public:
  TiledCandidate(const Candidates& found, std::shared_ptr<const Replica> replica)
      : Candidate(found, std::move(replica)) {}

  Estimate estimate(const Request& request) const override {
    Estimate estimate = estimate_in_replica(request, request.selection);
    estimate.seconds.call += kCallsPerMappedFile * found.route->coefficients[pb::Feature::REPLICA_READS] *
                             replica->manifest.dataset.mapped.names.size();
    return estimate;
  }

  Fetch begin(const Request& request, const Seconds* /*rival*/) const override {
    if (found.array.is_virtual()) {
      const auto& built = replica->manifest.dataset.mapped;
      const MappedFiles files(built.names, found.array.mapped.folders);
      if (files.digest() != built.digest) request.objection = Fallback::SOURCE_CHANGED;
      if (std::ranges::any_of(files.statuses, is_only_in_memory, &stat::st_dev))
        request.objection = Fallback::FILE_IN_MEMORY;
      if (const Fallback obstacle = files.obstacle(); obstacle != Fallback::SERVED)
        request.objection = obstacle;
      if (request.objection != Fallback::SERVED) return {};
    }
    return [this](const Selection& part, std::span<const Target> targets, std::byte* to) {
      found.resources.pipeline.read(*replica, part, targets, to);
    };
  }
};

void add_tiled(Candidates& found) {
  for (const ListedReplica& listed : found.route->replicas) {
    if (listed.sorted || listed.address != found.array.address) continue;
    const auto replica = open_listed(listed, found.resources.home);
    const Array* held = replica ? std::get_if<Array>(&replica->contents) : nullptr;
    if (held == nullptr || !held->is_same(found.array) || !replica->manifest.layout.outdated.empty())
      continue;
    found.learn_from(*held);
    found.all.emplace_back(std::make_unique<TiledCandidate>(found, replica))->listed_manifest =
        listed.manifest;
  }
}

const CandidateKind kTiledKind(add_tiled);

}  // namespace
}  // namespace sds
