// A replica of a series, of which the array is one step.
#include <algorithm>

#include "core/src/reading/request.h"

namespace sds {
namespace {

class MergedCandidate final : public Candidate {
 public:
  MergedCandidate(const Candidates& found, const OpenSeries& series, uint64_t first)
      : Candidate(found, series.replica, series.history),
        first_(first),
        new_axis_(std::get<Series>(replica->contents).adds_axis_to(found.array)) {}

  Estimate estimate(const Run& run) const override {
    return estimate_in_replica(run, in_replica(run.selection(), run));
  }

  Fetch begin(const Run& run, const Storage& /*storage*/,
              const std::optional<Seconds>& /*rival*/) const override {
    return [this, &run](const Selection& part, std::span<const Target> targets, std::byte* to) {
      found.resources.pipeline.read(*replica, in_replica(part, run), targets, to);
    };
  }

  std::optional<PlaceInSeries> place_in_series() const override { return PlaceInSeries{first_, new_axis_}; }

 private:
  Selection in_replica(const Selection& selection, const Run& run) const {
    Selection placed = selection.placed(first_, new_axis_);
    if (run.parts.size() == 1) return placed;
    uint64_t rows = 0;
    for (const Part& part : run.parts) rows += new_axis_ ? 1 : part.selection->bounds().size[0];
    return placed.stretched(rows);
  }

  uint64_t first_;
  bool new_axis_;
};

void add_merged(Candidates& found) {
  const Route& route = *found.route;
  for (size_t i = 0; i < std::min(route.merged.size(), route.merged_addresses.size()); ++i) {
    const uint64_t address = route.merged_addresses[i];
    if (address != 0 && address != found.array.address) continue;
    const OpenSeries series = found.resources.series.open(route.merged[i], found.route, found.resources.home);
    if (!series.replica) {
      found.absence = *series.problem;
      found.complete = found.complete && series.problem == Fallback::DAMAGED_REPLICA;
    } else if (const Step* step = std::get<Series>(series.replica->contents).step_of(found.array)) {
      found.array.stored_bytes = step->stored_bytes;
      found.array.undefined = step->undefined;
      found.all.push_back(std::make_unique<MergedCandidate>(found, series, step->first));
    }
  }
}

const Registered<CandidateKind> kMergedKind({add_merged});

}  // namespace
}  // namespace sds
