#include "core/src/os/threads.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <exception>
#include <mutex>
#include <thread>
#include <vector>

#include "core/src/os/busy_processes.h"
#include "core/src/os/clock.h"
#include "core/src/os/file.h"
#include "core/src/os/limits.h"
#include "core/src/os/memory_limits.h"

namespace sds {

constexpr size_t kMaxThreads = 8;  // more would wait for memory or storage
constexpr double kSecondsBetweenLoadChecks = 1e-3;

SignalsBlocked::SignalsBlocked() {
  sigset_t all;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before_);
}

SignalsBlocked::~SignalsBlocked() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

size_t allowed_threads() {
  cpu_set_t allowed;
  return sched_getaffinity(0, sizeof allowed, &allowed) == 0
             ? std::min(
                   {kMaxThreads, static_cast<size_t>(CPU_COUNT(&allowed)), threads_within_address_space()})
             : 1;
}

size_t useful_threads(size_t wanted) {
  cpu_set_t allowed;
  if (wanted < 2 || sched_getaffinity(0, sizeof allowed, &allowed) != 0) return 1;
  const BusyProcesses busy = busy_processes(allowed);
  const size_t share = std::min<size_t>(CPU_COUNT(&allowed) / busy.on_these_cores,
                                        cores_of_job() / std::max<size_t>(busy.all, local_ranks()));
  return std::clamp<size_t>(share, 1, std::min({wanted, kMaxThreads, threads_within_address_space()}));
}

// The kernel's count of what is running includes this thread, and often one that is about to sleep.
bool has_idle_core() {
  static constinit std::atomic<long> cores = 0;
  if (cores == 0) cores = sysconf(_SC_NPROCESSORS_ONLN);
  const std::string load = read_kernel_file("/proc/loadavg");
  const std::vector<std::string_view> words = split(load, ' ');
  return words.size() < 4 || std::strtol(words[3].data(), nullptr, 10) <= cores;
}

void run_on_threads(size_t items, size_t threads, const std::function<void(size_t, size_t)>& work,
                    Cores cores) {
  if (threads < 2 || (threads = std::min(threads, threads_within_address_space())) < 2) {
    for (size_t item = 0; item < items; ++item) work(0, item);
    return;
  }
  std::atomic<size_t> next = 0;
  std::exception_ptr failure;
  std::mutex failure_mutex;
  std::vector<std::thread> others;
  std::atomic<size_t> share = threads;
  const auto take_items = [&](size_t thread, const auto& before_each) {
    try {
      for (size_t item = 0; thread < share && (item = next++) < items;) {
        before_each();
        work(thread, item);
      }
    } catch (const std::exception&) {
      next = items;
      const std::lock_guard lock(failure_mutex);
      failure = std::current_exception();
    }
  };
  double next_check = 0;
  take_items(0, [&] {
    if (now() < next_check) return;
    next_check = now() + kSecondsBetweenLoadChecks;
    if (cores == Cores::kIdleOnes) share = useful_threads(threads);
    if (others.size() + 1 >= share) return;
    try {
      const SignalsBlocked blocked;
      while (others.size() + 1 < share && next < items && (cores == Cores::kOwn || has_idle_core()))
        others.emplace_back([&, thread = others.size() + 1] { take_items(thread, [] {}); });
    } catch (const std::exception&) {  // fewer threads do the same work
    }
  });
  for (std::thread& other : others) other.join();
  if (failure) std::rethrow_exception(failure);
}

}  // namespace sds
