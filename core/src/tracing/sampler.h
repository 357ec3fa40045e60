// Describing a selection and costing it takes longer than HDF5 does for a small cached read. So once HDF5 has
// served a long streak of such reads, only some are described, and the others count as more of the same. Even
// timing them costs a few percent, so that stops too while the loop keeps its pace.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>

namespace sds {

// Of one dataset. It needs the lock.
class Sampler {
 public:
  static bool is_quick(double seconds) { return seconds < 25e-6; }

  // Reads are described in bursts, so that a loop's step still shows. A slow loop can afford it for all.
  bool may_skip(double time) const {
    return streak_ >= kStreak && reads_ % period() >= kBurst && time < last_time_ + kSkippedSeconds;
  }
  // How many of the next reads need not be timed.
  uint64_t untimed_allowance() const {
    return reads_ >= untimed_from_ && reads_ % period() >= kBurst ? period() - reads_ % period() : 0;
  }
  // Of the last read that was described.
  uint64_t elements() const { return elements_; }
  bool has_met_other_sizes() const { return other_sizes_; }

  void skipped(uint64_t reads) { reads_ += reads; }
  // Reads that took longer than their pace may hide slow ones.
  void check_pace(uint64_t untimed_reads, double seconds) {
    const bool is_late = seconds > 1.5 * (untimed_reads + 1) * shortest_interval_ + 100e-6;
    timed_reads_ = std::clamp<uint64_t>(is_late ? 4 * timed_reads_ : timed_reads_ / 2, 16, 1 << 16);
    if (is_late) untimed_from_ = reads_ + timed_reads_;
  }
  // A slow read costs the streak one read for each microsecond, so that a mere interrupt does not end it.
  void observed(uint64_t elements, double time, double seconds, bool left_to_hdf5) {
    streak_ =
        left_to_hdf5 ? std::clamp(streak_ + (is_quick(seconds) ? 1 : -1e6 * seconds), 0.0, 8 * kStreak) : 0;
    other_sizes_ = other_sizes_ || (elements != elements_ && reads_ > 0 && !is_quick(seconds));
    elements_ = elements;
    shortest_interval_ = std::min(shortest_interval_, time - last_time_);
    last_time_ = time;
    ++reads_;
  }

 private:
  static constexpr double kStreak = 64;
  static constexpr uint64_t kBurst = 4;
  static constexpr double kSkippedSeconds = 0.01;

  uint64_t period() const { return std::clamp<uint64_t>(std::bit_floor(reads_), 128, 4096); }

  double streak_ = 0;
  double last_time_ = -HUGE_VAL;
  double shortest_interval_ = HUGE_VAL;
  uint64_t reads_ = 0;
  uint64_t untimed_from_ = 0;
  uint64_t timed_reads_ = 16;  // after the last that were late
  uint64_t elements_ = 0;
  bool other_sizes_ = false;  // that were slow
};

}  // namespace sds
