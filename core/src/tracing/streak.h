// Counts the reads of a steady loop of quick ones, with no lock and no fine clock. They go to the caller's
// library in any case, so a race here can only count a read for the wrong array. It needs no C++ runtime.
#pragma once

#include <atomic>
#include <cstdint>

#include "core/src/os/clock.h"

namespace sds {

constexpr size_t kStreaks = 8;  // a key's place among them is its remainder

// Of one array at a time. The allowance ends at the next tick of the coarse clock.
struct Streak {
  static double coarse_now() { return seconds_on(CLOCK_MONOTONIC_COARSE); }

  std::atomic<uint64_t> key = 0;       // the caller's own for an open array
  std::atomic<uint64_t> elements = 0;  // that each read must have; 0 for any number
  std::atomic<uint64_t> allowed = 0;
  std::atomic<uint64_t> reads = 0;
  std::atomic<double> tick = 0;
};

}  // namespace sds
