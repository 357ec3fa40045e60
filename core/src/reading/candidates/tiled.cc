// A replica of one array, or of a region of it, in tiles.
#include "core/src/reading/request.h"

namespace sds {
namespace {

constexpr double kCallsPerMappedFile = 2;  // to the kernel, to check that it has not changed

class TiledCandidate final : public Candidate {
 public:
  TiledCandidate(const Candidates& found, std::shared_ptr<const Replica> replica)
      : Candidate(found, std::move(replica)) {}

  Estimate estimate(const Run& run) const override {
    Estimate estimate = estimate_in_replica(run, run.selection());
    estimate.seconds.call += kCallsPerMappedFile * found.route->coefficients[pb::Feature::REPLICA_READS] *
                             replica->manifest.dataset.mapped.names.size();
    return estimate;
  }

  Fetch begin(const Run& /*run*/, const Storage& /*storage*/,
              const std::optional<Seconds>& /*rival*/) const override {
    return [this](const Selection& part, std::span<const Target> targets, std::byte* to) {
      found.resources.pipeline.read(*replica, part, targets, to);
    };
  }
};

void add_tiled(Candidates& found) {
  for (const ListedReplica& listed : found.route->replicas) {
    if (listed.sorted || listed.address != found.array.address) continue;
    const auto replica = open_listed(listed, found.resources.home);
    const StoredArray* held = replica ? std::get_if<StoredArray>(&replica->contents) : nullptr;
    if (held == nullptr || !held->is_same(found.array) || !replica->manifest.layout.outdated.empty())
      continue;
    found.learn_from(*held);
    found.all.emplace_back(std::make_unique<TiledCandidate>(found, replica))->listed_manifest =
        listed.manifest;
  }
}

const Registered<CandidateKind> kTiledKind({add_tiled});

}  // namespace
}  // namespace sds
