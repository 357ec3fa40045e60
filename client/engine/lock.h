#pragma once

#include <pthread.h>

#include <mutex>

namespace sds {

using Mutex = std::mutex;

// Also holds off pthread_cancel, which would otherwise strike in the engine's reads and writes.
class Lock {
 public:
  explicit Lock(Mutex& mutex) : guard_(mutex) {
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state_);
  }
  Lock(const Lock&) = delete;
  ~Lock() { pthread_setcancelstate(cancel_state_, nullptr); }

 private:
  std::lock_guard<Mutex> guard_;
  int cancel_state_ = PTHREAD_CANCEL_ENABLE;
};

}  // namespace sds
