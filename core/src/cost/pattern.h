// Reads of about the same shape, summarized. See proto/trace.proto for the fields.
#pragma once

#include <string>
#include <vector>

#include "core/src/geometry/selection.h"

namespace sds {

// How much of each record a read takes. Both are 0 if the type has no members.
struct MemberShare {
  uint64_t count = 0;
  uint64_t bytes = 0;
};

struct PatternAxis : pb::Axis {
  PatternAxis() : pb::Axis{.length = 1, .stride = 1, .block = 1} {}
};

struct Pattern : pb::Pattern<PatternAxis, pb::ProgramShare, pb::RankShare, pb::KeyShare> {
  using Axis = PatternAxis;

  Pattern() { pieces = 1; }

  Box bounds() const;
};

// Equal for selections whose lengths and numbers of pieces are within about a quarter of each other.
uint64_t pattern_key(const Slab& piece, uint64_t pieces);

}  // namespace sds
