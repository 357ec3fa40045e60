// The original, as the caller reads it through HDF5.
#include "core/src/reading/request.h"

namespace sds {
namespace {

// The unit in which HDF5 loads an array: a chunk, or about what fills the sieve buffer.
Dims costed_cell_of(const StoredArray& array) {
  if (!array.chunk.empty()) return array.chunk;
  Dims cell = array.shape;
  uint64_t room = kSieveBytes / array.element_bytes;
  for (size_t a = cell.size(); a-- > 0;) {
    cell[a] = std::clamp<uint64_t>(room, 1, cell[a]);
    room /= array.shape[a];
  }
  return cell;
}

class OriginalCandidate final : public Candidate {
 public:
  explicit OriginalCandidate(const Candidates& found)
      : Candidate(found, nullptr), cell_(costed_cell_of(found.array)) {}

  Estimate estimate(const Run& run) const override {
    if (!found.has_replicas) return {};
    const Placement placement{found.array, nullptr, found.route->striping, found.array.chunk_cache_bytes};
    return estimate_in(placement, Dims(cell_.size(), 0), cell_, run, run.selection());
  }

  Fetch begin(const Run& /*run*/, const Storage& /*storage*/,
              const std::optional<Seconds>& /*rival*/) const override {
    return {};
  }

 private:
  Dims cell_;
};

// It goes first, where the plan expects it.
const Registered<CandidateKind> kOriginalKind({[](Candidates& found) {
  found.all.insert(found.all.begin(), std::make_unique<OriginalCandidate>(found));
}});

}  // namespace
}  // namespace sds
