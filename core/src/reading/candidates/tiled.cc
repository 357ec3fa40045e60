// A replica of one array, or of a region of it, in tiles.
#include "core/src/reading/candidate.h"

namespace sds {
namespace {

class TiledCandidate final : public Candidate {
 public:
  TiledCandidate(const Candidates& found, std::shared_ptr<const Replica> replica)
      : Candidate(found, std::move(replica)) {}

  Estimate estimate(const Request& request) const override {
    return estimate_in_replica(request, request.selection);
  }

  Fetch begin(const Request& /*request*/, const Seconds* /*rival*/) const override {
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
    if (held == nullptr || !held->is_same(found.array)) continue;
    found.learn_from(*held);
    found.all.emplace_back(std::make_unique<TiledCandidate>(found, replica))->listed_manifest =
        listed.manifest;
  }
}

const CandidateKind kTiledKind(add_tiled);

}  // namespace
}  // namespace sds
