#pragma once

#include "client/engine/router.h"

namespace sds {

// Appends to SDS_LOG one line that says where a read went, and why. `dataset` and `selection` may be null.
void log_read(const std::string& path, const Dataset* dataset, const Selection* selection,
              const Choice& choice, double seconds);

}  // namespace sds
