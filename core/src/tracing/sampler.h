// Describing a selection and costing it takes longer than HDF5 does for a small cached read. So once HDF5 has
// served a long streak of such reads, only some are described, and the others count as more of the same.
#pragma once

#include <algorithm>
#include <cstdint>

namespace sds {

// Of one dataset. It needs the lock.
class Sampler {
 public:
  static bool is_quick(double seconds) { return seconds < 25e-6; }

  // Reads are described in bursts, so that a loop's step still shows. A slow loop can afford it for all.
  bool may_skip(double time) const {
    return streak_ >= kStreak && reads_ % kPeriod >= kBurst && time < skip_until_;
  }
  // Of the last read that was described.
  uint64_t elements() const { return elements_; }
  bool has_met_other_sizes() const { return other_sizes_; }

  void skipped() { ++reads_; }
  // A slow read costs the streak one read for each microsecond, so that a mere interrupt does not end it.
  void observed(uint64_t elements, double time, double seconds, bool left_to_hdf5) {
    streak_ =
        left_to_hdf5 ? std::clamp(streak_ + (is_quick(seconds) ? 1 : -1e6 * seconds), 0.0, 2 * kStreak) : 0;
    other_sizes_ = other_sizes_ || (elements != elements_ && reads_ > 0 && !is_quick(seconds));
    elements_ = elements;
    skip_until_ = time + kSkippedSeconds;
    ++reads_;
  }

 private:
  static constexpr double kStreak = 256;
  static constexpr uint64_t kPeriod = 128;
  static constexpr uint64_t kBurst = 8;
  static constexpr double kSkippedSeconds = 0.01;

  double streak_ = 0;
  double skip_until_ = 0;
  uint64_t reads_ = 0;
  uint64_t elements_ = 0;
  bool other_sizes_ = false;  // that were slow
};

}  // namespace sds
