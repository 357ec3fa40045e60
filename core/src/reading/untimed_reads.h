// Counts the reads of a steady loop of quick ones, with no lock and no fine clock. They go to the caller's
// library in any case, so a race here can only count a read for the wrong array.
#pragma once

#include "core/src/os/lock.h"
#include "core/src/reading/open_array.h"

namespace sds {

// Of one array at a time. The allowance ends at the next tick of the coarse clock.
struct UntimedReads {
  static double coarse_now() { return seconds_on(CLOCK_MONOTONIC_COARSE); }

  // `key` is the caller's own for an open array, and is never reused.
  bool allows(uint64_t given_key, double coarse_time) const {
    return key == given_key && reads < allowed && tick == coarse_time && forks == fork_depth();
  }

  std::atomic<uint64_t> key = 0;
  std::atomic<uint64_t> forks = 0;
  std::atomic<uint64_t> elements = 0;  // that each read must have; 0 for any number
  std::atomic<uint64_t> allowed = 0;
  std::atomic<uint64_t> reads = 0;
  std::atomic<double> tick = 0;

  // These need the lock.
  std::shared_ptr<OpenArray> array;
  double began = 0;
  double seconds_each = 0;
};

}  // namespace sds
