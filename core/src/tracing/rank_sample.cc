#include "core/src/tracing/rank_sample.h"

#include <algorithm>

#include "core/src/kernels/checksum.h"

namespace sds {

uint64_t ranks_stood_for(uint64_t rank, uint64_t ranks, uint64_t sampled) {
  if (ranks <= sampled + 2 || rank == 0 || rank + 1 >= ranks) return 1;
  const uint64_t run = (ranks - 3) / sampled + 1;
  const uint64_t first = rank - (rank - 1) % run;
  const uint64_t length = std::min(run, ranks - 1 - first);
  // By a hash, since a fixed step could always meet the same place on a node, or in a grid of ranks.
  return rank - first == checksum(&first, sizeof first) % length ? length : 0;
}

}  // namespace sds
