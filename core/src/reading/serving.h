#pragma once

#include "core/src/reading/request.h"

namespace sds {

// Plans the request and carries the plan out. If a step fails, what is left is planned again without that
// candidate. Afterwards each part has its outcome, and the caller's library has to read those that are not
// delivered.
void serve(const Request& request);

// Tells the candidates' histories how the part went, and how long it took. Needs the lock.
void remember(const Part& part);

}  // namespace sds
