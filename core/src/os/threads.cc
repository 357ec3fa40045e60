#include "core/src/os/threads.h"

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <exception>
#include <mutex>
#include <thread>
#include <vector>

namespace sds {

constexpr size_t kMaxThreads = 8;  // more would wait for memory or storage

SignalsBlocked::SignalsBlocked() {
  sigset_t all;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before_);
}

SignalsBlocked::~SignalsBlocked() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

size_t useful_threads(size_t wanted) {
  cpu_set_t allowed;
  if (wanted < 2 || sched_getaffinity(0, sizeof allowed, &allowed) != 0) return 1;
  return std::min({wanted, kMaxThreads, static_cast<size_t>(CPU_COUNT(&allowed))});
}

void run_on_threads(size_t items, size_t threads, const std::function<void(size_t, size_t)>& work) {
  if (threads < 2) {
    for (size_t item = 0; item < items; ++item) work(0, item);
    return;
  }
  std::atomic<size_t> next = 0;
  std::exception_ptr failure;
  std::mutex failure_mutex;
  const auto take_items = [&](size_t thread) {
    try {
      for (size_t item = next++; item < items; item = next++) work(thread, item);
    } catch (const std::exception&) {
      next = items;
      const std::lock_guard lock(failure_mutex);
      failure = std::current_exception();
    }
  };
  std::vector<std::thread> others;
  try {
    const SignalsBlocked blocked;
    while (others.size() + 1 < threads) others.emplace_back(take_items, others.size() + 1);
  } catch (const std::exception&) {  // fewer threads do the same work
  }
  take_items(0);
  for (std::thread& other : others) other.join();
  if (failure) std::rethrow_exception(failure);
}

}  // namespace sds
