#pragma once

#include "core/src/reading/open_array.h"

namespace sds {

// Appends to SDS_LOG one line that says where a read went, and why.
void log_read(const std::string& path, const Part& part);

}  // namespace sds
