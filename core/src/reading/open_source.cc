#include "core/src/reading/open_source.h"

#include <utility>

#include "core/src/os/lock.h"

namespace sds {

OpenSource::OpenSource(Resources& resources, Source source)
    : resources(resources), source(std::move(source)) {
  const Environment::Routing routing = resources.environment.routing;
  if (routing != Environment::Routing::kNever && routing != Environment::Routing::kOriginal) return;
  found_.absence = Fallback::ROUTING_OFF;
  last_check_ = HUGE_VAL;
}

FoundRoute OpenSource::route(double time) {
  FoundRoute before;
  bool may_borrow = false;
  {
    const Lock lock;
    if (const FoundRoute* current = current_route(time)) return *current;
    before = found_;
    may_borrow = std::exchange(may_borrow_, false);
  }
  FoundRoute found{may_borrow ? resources.series.route_of_sibling(source) : nullptr};
  if (!found.route) found = find_route(resources.home, source, before.route);
  const bool passing =
      found.absence == Fallback::STORAGE_ERROR || found.absence == Fallback::OUT_OF_RESOURCES;
  const Lock lock;
  last_check_ = passing && before.absence != found.absence ? -HUGE_VAL : time;
  return found_ = found;
}

bool OpenSource::drop_borrowed_route() {
  const Lock lock;
  if (!found_.route || found_.route->source == source) return false;
  last_check_ = -HUGE_VAL;
  return true;
}

}  // namespace sds
