#pragma once

#include "core/src/formats/messages.h"
#include "core/src/os/home.h"
#include "core/src/reading/outcome.h"

namespace sds {

struct FoundRoute {
  std::shared_ptr<const Route> route;  // null if there is none
  Fallback absence = Fallback::NO_REPLICA;
};

// Reads a source's route. If the file has not changed since `known` was read from it, that is returned.
FoundRoute find_route(Home& home, const Source& source, const std::shared_ptr<const Route>& known);

}  // namespace sds
