// Chooses, for each read of one array, among its candidates.
//
// A read that needs only chunks or tiles of the read before it is cheap where that one was served. Another
// candidate would first have to load its own, and gets the read once staying away from it has cost as much as
// that loading. So a loop over one chunk is left to HDF5's cache, and a loop over one tile moves to ours.
#pragma once

#include "core/src/reading/candidate.h"

namespace sds {

struct Choice {
  struct Offer {
    Offer() {}  // "= default" would zero the boxes under value-initialization

    const Candidate* candidate;
    Estimate estimate;
    bool repeats;     // its cache holds all of this read
    Seconds seconds;  // given that
  };

  bool is_direct() const { return candidate != nullptr && !candidate->replica; }
  // Never throws. Needs a candidate.
  Fallback read(const Selection& part, std::span<const Target> targets, std::byte* to) const noexcept;

  Fallback outcome = Fallback::NO_REPLICA;
  const Candidate* candidate =
      nullptr;  // a replica if the outcome is SERVED, or else the original by SDS, or none
  Fetch fetch;
  double original_seconds = 0;  // predicted
  double replica_seconds = 0;   // of the best one
  bool search_failed = false;   // a candidate looked promising, and on a closer look was not
  std::shared_ptr<const Candidates> candidates;
  std::vector<Offer> offers;
};

// With `always`, any replica comes before the original.
Choice choose(std::shared_ptr<const Candidates> candidates, const Request& request, bool always);

// Tells the candidates' histories how the read went, and how long it took. Needs the lock.
void remember(const Choice& choice, double seconds);

}  // namespace sds
