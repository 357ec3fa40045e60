#pragma once

#include <cstdint>

namespace sds {

// What this process may use for caching: an eighth of the tightest memory limit of its control groups, shared
// with the processes like it that the limit also covers. UINT64_MAX if there is no limit.
uint64_t cache_share_of_memory_limit();

}  // namespace sds
