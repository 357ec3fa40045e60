#include "core/src/os/busy_processes.h"

#include <unistd.h>

#include <atomic>

#include "core/src/os/clock.h"
#include "core/src/os/lock.h"
#include "core/src/os/shared_memory.h"

namespace sds {
namespace {

constexpr size_t kSeats = 512;
constexpr size_t kCoreWords = 8;
constexpr double kBusySeconds = 0.2;
constexpr double kAnnouncingSeconds = 0.02;

// It is free once its time has passed, so a process that is killed or stopped needs no clearing up.
struct Seat {
  std::atomic<double> busy_until;
  std::atomic<pid_t> process;
  std::atomic<uint64_t> cores[kCoreWords];
};

struct Seats {
  std::atomic<size_t> used;
  Seat all[kSeats];
};

struct Joined {
  std::unique_ptr<SharedMemory> memory;
  pid_t process = getpid();
  std::atomic<double> next_announcement = 0;

  Seats& seats() const { return *reinterpret_cast<Seats*>(memory->bytes().data()); }
};

constinit std::atomic<Joined*> joined_seats = nullptr;  // never destroyed: threads may outlive `exit`
constinit std::atomic<uint64_t> tried_at_depth = UINT64_MAX;

Joined* current_seats() {
  Joined* joined = joined_seats;
  return joined != nullptr && joined->memory->is_mapped() ? joined : nullptr;
}

uint64_t word_of(const cpu_set_t& cores, size_t word) { return cores.__bits[word]; }

Seat* take_seat(Seats& seats, pid_t process, double time) {
  for (Seat& seat : std::span(seats.all, seats.used.load())) {
    if (seat.process == process) return &seat;
  }
  for (size_t number = 0; number < kSeats; ++number) {
    Seat& seat = seats.all[number];
    double until = seat.busy_until;
    if (until > time || !seat.busy_until.compare_exchange_strong(until, time + kBusySeconds)) continue;
    seat.process = process;
    for (size_t used = seats.used; used <= number && !seats.used.compare_exchange_weak(used, number + 1);) {
    }
    return &seat;
  }
  return nullptr;
}

}  // namespace

void join_busy_processes(std::string_view home) {
  if (tried_at_depth == fork_depth() || tried_at_depth.exchange(fork_depth()) == fork_depth()) return;
  if (auto memory = SharedMemory::attach({"cores 1", home, sizeof(Seats)}))
    joined_seats = new Joined{std::move(memory)};
}

void announce_work() {
  Joined* joined = current_seats();
  if (joined == nullptr) return;
  const double time = now();
  if (time < joined->next_announcement) return;
  joined->next_announcement = time + kAnnouncingSeconds;
  Seat* seat = take_seat(joined->seats(), joined->process, time);
  cpu_set_t cores;
  if (seat == nullptr || sched_getaffinity(0, sizeof cores, &cores) != 0) return;
  for (size_t word = 0; word < kCoreWords; ++word) seat->cores[word] = word_of(cores, word);
  seat->busy_until = time + kBusySeconds;
}

BusyProcesses busy_processes(const cpu_set_t& cores) {
  BusyProcesses busy;
  const Joined* joined = current_seats();
  if (joined == nullptr) return busy;
  const double time = now();
  for (const Seat& seat : std::span(joined->seats().all, joined->seats().used.load())) {
    if (seat.busy_until < time || seat.process == joined->process) continue;
    uint64_t common = 0;
    for (size_t word = 0; word < kCoreWords; ++word) common |= seat.cores[word] & word_of(cores, word);
    ++busy.all;
    busy.on_these_cores += common != 0 ? 1 : 0;
  }
  return busy;
}

}  // namespace sds
