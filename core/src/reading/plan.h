// Plans which candidate serves which parts of a request. It does no I/O and changes nothing.
//
// A read that needs only chunks or tiles of the read before it is cheap where that one was served. Another
// candidate would first have to load its own, and gets the read once staying away from it has cost as much as
// that loading. So a loop over one chunk is left to HDF5's cache, and a loop over one tile moves to ours.
#pragma once

#include "core/src/reading/request.h"

namespace sds {

struct PlanStep {
  std::span<Part> parts;
  const Candidate* candidate = nullptr;  // null if they are left to the caller's library
  std::optional<Seconds> rival = {};     // of the next best; nothing if it has to serve at any cost
  Outcome outcome = {};                  // if all goes well, with why no replica has won
  std::vector<Prediction> predictions = {};
};

using Plan = std::vector<PlanStep>;

// For the parts that have candidates and are not yet decided, without the candidates that have failed them.
Plan make_plan(const Request& request);

}  // namespace sds
