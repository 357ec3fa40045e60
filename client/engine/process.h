#pragma once

#include "core/src/reading/read_path.h"

namespace sds {

// The one that all of the engine's callers share. Null if it could not be made: then every call is passed on.
ReadPath* process_read_path();

}  // namespace sds
