#pragma once

#include "core/src/reading/open_array.h"

namespace sds {

// Appends to SDS_LOG one line that says where a read went, and why. `array` may be null.
void log_read(const std::string& path, const Array* array, const Read& read);

}  // namespace sds
