#pragma once

#include <string>

namespace sds {

// Whether a folder, the way to it and all below it lie in memory or on this host's own disks. Finding out
// touches no other file system, so it cannot hang.
bool is_on_local_storage(const std::string& folder);

}  // namespace sds
