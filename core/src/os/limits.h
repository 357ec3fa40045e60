// This process's share of what a job or a container may use.
#pragma once

#include <cstdint>

namespace sds {

// What it may use for caching: an eighth of the tightest memory limit of its control groups, shared with the
// processes like it that the limit also covers. UINT64_MAX if there is no limit.
uint64_t cache_share_of_memory_limit();

// The cores of the job on this host, or as many as its quota is worth, shared among its ranks here. At
// least 1.
uint64_t share_of_cores();

// On this host, by the launcher's variables. At least 1.
uint64_t local_ranks();

}  // namespace sds
