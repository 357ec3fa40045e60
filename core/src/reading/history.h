#pragma once

#include "core/src/geometry/layout.h"
#include "core/src/os/clock.h"
#include "core/src/reading/outcome.h"

namespace sds {

// What the reads so far have shown of one candidate. All steps of a series share one. It needs the lock.
struct History {
  static constexpr int kErrorsBeforePause = 3;  // as failing storage may be slow to fail

  // Why it should not be tried now.
  Obstacle obstacle(double time) const {
    if (damaged) return Fallback::DAMAGED_REPLICA;
    return storage_errors >= kErrorsBeforePause && time < retry_at ? Obstacle(Fallback::STORAGE_ERROR)
                                                                   : std::nullopt;
  }
  void note_fault(Fallback fault) {
    damaged = damaged || fault == Fallback::DAMAGED_REPLICA;
    storage_errors = fault == Fallback::STORAGE_ERROR ? storage_errors + 1 : 0;
    retry_at = now() + 1;
  }

  Box cached;                 // what it would have in its cache, had it served the last read
  double missed_savings = 0;  // the seconds that it would have saved since then
  bool served_last = false;

  std::atomic<bool> manifest_checked = false;
  bool damaged = false;
  int storage_errors = 0;  // in a row
  double retry_at = 0;
};

}  // namespace sds
