#include "core/src/os/deadline.h"

#include <pthread.h>
#include <sched.h>
#include <unistd.h>

#include <atomic>
#include <memory>
#include <utility>

#include "core/src/os/clock.h"
#include "core/src/os/memory_limits.h"
#include "core/src/os/threads.h"

// clone() under the name that sanitizers leave alone: they would take the thread for a fork.
// NOLINTNEXTLINE(bugprone-reserved-identifier)
extern "C" int __clone(int (*)(void*), void* stack, int flags, void* argument, ...);

namespace sds {
namespace {

constexpr double kSignOfLifeSeconds = 2e-3;  // a client that only polls its server computes less

void* run_and_delete(void* work) {
  (*std::unique_ptr<std::function<void()>>(static_cast<std::function<void()>*>(work)))();
  return nullptr;
}

pthread_t start_thread(std::function<void()> work) {
  auto* owned = new std::function<void()>(std::move(work));
  pthread_t thread{};
  if (const SignalsBlocked blocked;
      !has_room_for_a_thread() || pthread_create(&thread, nullptr, run_and_delete, owned) != 0) {
    delete owned;
    throw std::bad_alloc();
  }
  return thread;
}

bool has_ended_within(pthread_t thread, double seconds) {
  timespec deadline{};
  clock_gettime(CLOCK_REALTIME, &deadline);
  const int64_t nanoseconds = deadline.tv_nsec + static_cast<int64_t>(seconds * 1e9);
  deadline = {deadline.tv_sec + nanoseconds / 1'000'000'000, nanoseconds % 1'000'000'000};
  return pthread_timedjoin_np(thread, nullptr, &deadline) == 0;
}

double processor_seconds(pthread_t thread) {
  clockid_t clock{};
  return pthread_getcpuclockid(thread, &clock) == 0 ? seconds_on(clock) : 0;
}

// A thread that libc does not know of. There is one at a time.
struct BareThread {
  void (*work)(void*);
  void* argument;
  std::atomic<pid_t> running;  // the kernel clears it once the stack is free
  alignas(64) char stack[128 << 10];
};
BareThread bare_thread;

}  // namespace

void run_in_background(std::function<void()> work) { pthread_detach(start_thread(std::move(work))); }

bool run_with_deadline(std::function<void()> work, double seconds, const std::atomic<uint64_t>* progress) {
  const pthread_t thread = start_thread(std::move(work));
  double computed = 0;
  for (uint64_t done = 0; !has_ended_within(thread, seconds);) {
    const double computed_before = std::exchange(computed, processor_seconds(thread));
    const uint64_t done_before = std::exchange(done, progress != nullptr ? progress->load() : 0);
    if (done > done_before || computed > computed_before + kSignOfLifeSeconds) continue;
    if (has_ended_within(thread, 0)) break;
    pthread_detach(thread);
    return false;
  }
  return true;
}

bool run_with_deadline_at_exit(void (*work)(void*), void* argument, double seconds) noexcept {
  constexpr int kThread = CLONE_VM | CLONE_FS | CLONE_FILES | CLONE_SIGHAND | CLONE_THREAD | CLONE_SYSVSEM;
  if (bare_thread.running.exchange(1) != 0) return false;
  bare_thread.work = work;
  bare_thread.argument = argument;
  const SignalsBlocked blocked;  // also here, as the two threads share their thread-local variables
  const auto run = [](void*) { return bare_thread.work(bare_thread.argument), 0; };
  if (__clone(run, std::end(bare_thread.stack), kThread | CLONE_CHILD_CLEARTID, nullptr, nullptr, nullptr,
              &bare_thread.running) < 0) {
    work(argument);
    bare_thread.running = 0;
  }
  for (const double deadline = now() + seconds; bare_thread.running != 0 && now() < deadline;) usleep(100);
  return bare_thread.running == 0;
}

}  // namespace sds
