#pragma once

#include <ctime>

namespace sds {

inline double seconds_on(clockid_t clock) {
  timespec time{};
  clock_gettime(clock, &time);
  return static_cast<double>(time.tv_sec) + static_cast<double>(time.tv_nsec) * 1e-9;
}

inline double now() { return seconds_on(CLOCK_MONOTONIC); }

}  // namespace sds
