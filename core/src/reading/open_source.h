// One version of a file, however often it is opened, and by whatever caller. It knows the source's route.
#pragma once

#include <cmath>

#include "core/src/reading/resources.h"
#include "core/src/reading/route_file.h"
#include "core/src/reading/source_readahead.h"
#include "core/src/tracing/pattern_table.h"

namespace sds {

// Thread-safe.
class OpenSource {
 public:
  OpenSource(Resources& resources, Source source);

  // It is read again now and then, so that a long-running program gains from a new replica. At first, a step
  // of a series makes do with the route of a sibling, which names their merged replica.
  FoundRoute route(double time);
  // Null if it is time to read it again. Needs the lock.
  const FoundRoute* current_route(double time) const {
    return resources.pace.is_check_due(last_check_, time) ? nullptr : &found_;
  }
  // Needs the lock.
  bool has_route() const { return found_.route != nullptr; }
  // If the route is a sibling's, the next one will be the source's own, and this returns true.
  bool drop_borrowed_route();

  Resources& resources;
  const Source source;
  SourceReadahead readahead;
  bool was_read = false;                   // needs the lock
  KeyColumn last_key;                      // needs the lock
  std::atomic<int> slow_name_lookups = 0;  // by the caller

 private:
  FoundRoute found_;
  double last_check_ = -HUGE_VAL;
  bool may_borrow_ = true;
};

}  // namespace sds
