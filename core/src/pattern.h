// Reads of about the same shape, summarized. See proto/trace.proto for the fields.
#pragma once

#include <string>
#include <vector>

#include "core/src/selection.h"

namespace sds {

// How much of each record a read takes. Both are 0 if the type has no members.
struct MemberShare {
  uint64_t count = 0;
  uint64_t bytes = 0;
};

struct Pattern {
  struct Axis {
    uint64_t length = 1;
    uint64_t stride = 1;
    uint64_t block = 1;
    uint64_t low = 0;
    uint64_t high = 0;
    uint64_t alignment = 0;
    double steps = 0;
    uint64_t step = 0;
  };

  uint64_t key = 0;
  std::vector<Axis> axes;
  double pieces = 1;
  double reads = 0;
  double seconds = 0;
  double redirected = 0;
  double redirected_seconds = 0;
  double moves = 0;
  double visitors = 0;
  uint64_t processes = 1;
  bool collective = false;
  MemberShare members;
  std::string key_dataset;
  std::string key_member;

  Box bounds() const;
};

// Equal for selections whose lengths and numbers of pieces are within about a quarter of each other.
uint64_t pattern_key(const Slab& piece, uint64_t pieces);

}  // namespace sds
