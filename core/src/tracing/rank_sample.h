// Which ranks of a large job leave a trace.
#pragma once

#include <cstdint>

namespace sds {

// For how many ranks this one's trace stands, which is 0 if it is not traced. Over a job they add up to
// `ranks`. The first and the last rank stand for themselves, as they often differ and mark the ends of what
// is read. The others are cut into `sampled` runs, and one of each is traced.
uint64_t ranks_stood_for(uint64_t rank, uint64_t ranks, uint64_t sampled);

}  // namespace sds
