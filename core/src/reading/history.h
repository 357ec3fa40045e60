#pragma once

#include "core/src/geometry/layout.h"
#include "core/src/reading/outcome.h"

namespace sds {

// What the reads so far have shown of one candidate. All steps of a series share one. It needs the lock.
struct History {
  // Why it should not be tried now, or SERVED.
  Fallback obstacle() const;
  void note(Fallback outcome);

  Box cached;                 // what it would have in its cache, had it served the last read
  double missed_savings = 0;  // the seconds that it would have saved since then
  bool served_last = false;

  bool manifest_checked = false;
  bool damaged = false;
  int storage_errors = 0;  // in a row
  double retry_at = 0;
};

}  // namespace sds
