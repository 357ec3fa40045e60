// Work on each of many files, where a request may wait for a server.
#pragma once

#include <functional>

namespace sds {

// Calls `work` for each number below `count`. The first calls show whether they wait or compute, and so how
// many threads the others are worth.
void for_each_file(size_t count, const std::function<void(size_t)>& work);

}  // namespace sds
