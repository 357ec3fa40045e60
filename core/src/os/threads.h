// Threads that last for one call. There is no pool, so a fork finds nothing to break.
#pragma once

#include <pthread.h>

#include <csignal>
#include <cstddef>
#include <functional>

namespace sds {

// Threads that are started while it lives take no signals.
class SignalsBlocked {
 public:
  SignalsBlocked();
  SignalsBlocked(const SignalsBlocked&) = delete;
  ~SignalsBlocked();

 private:
  sigset_t before_;
};

// While it lives, pthread_cancel does not strike in this thread's reads and writes.
class CancellingBlocked {
 public:
  CancellingBlocked() { pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &before_); }
  CancellingBlocked(const CancellingBlocked&) = delete;
  ~CancellingBlocked() { pthread_setcancelstate(before_, nullptr); }

 private:
  int before_ = 0;
};

// As many as the processors that this thread may run on, up to a limit, and as fit its address space. It
// reads no file.
size_t allowed_threads();
// At least 1, and no more than `wanted`, than are allowed, or than this process's share of the job's cores
// among the ranks and the other busy processes.
size_t useful_threads(size_t wanted);

// Whether one more thread would find a processor of the host just now.
bool has_idle_core();

// With kIdleOnes, threads start only while the host has a core for them, and end once the process's share of
// the cores has shrunk.
enum class Cores { kOwn, kIdleOnes };

// Calls `work(thread, item)` for each item, in about ascending order, on this thread and up to `threads - 1`
// others that take no signals. After an exception no item is begun, and it is thrown again here.
void run_on_threads(size_t items, size_t threads, const std::function<void(size_t, size_t)>& work,
                    Cores cores = Cores::kOwn);

}  // namespace sds
