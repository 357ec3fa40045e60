#include "core/src/reading/history.h"

#include "core/src/os/clock.h"

namespace sds {

constexpr int kErrorsBeforePause = 3;  // as failing storage may be slow to fail

Fallback History::obstacle() const {
  if (damaged) return Fallback::DAMAGED_REPLICA;
  return storage_errors >= kErrorsBeforePause && now() < retry_at ? Fallback::STORAGE_ERROR
                                                                  : Fallback::SERVED;
}

void History::note(Fallback outcome) {
  damaged = damaged || outcome == Fallback::DAMAGED_REPLICA;
  storage_errors = outcome == Fallback::STORAGE_ERROR ? storage_errors + 1 : 0;
  if (storage_errors > 0) retry_at = now() + 1;
}

}  // namespace sds
