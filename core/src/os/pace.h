// How often a process turns to the home, whose metadata server all ranks share.
#pragma once

#include <algorithm>

#include "core/src/os/environment.h"

namespace sds {

// It needs the lock.
class Pace {
 public:
  explicit Pace(const Environment& environment)
      : share_of_job_(environment.processes / kChecksPerSecond *
                      (1 + static_cast<double>(environment.rank) / environment.processes)) {}

  void note_read(double time) {
    if (time > last_read_ + kPauseSeconds) busy_since_ = time;
    last_read_ = time;
  }

  bool has_paused_since(double time) const { return time < busy_since_; }
  // Of a process that last did so at `last`. It backs off while it keeps reading, and starts over after a
  // pause, in which its user may have run `sds optimize`.
  double next_visit(double last) const {
    return last + (has_paused_since(last) ? 1 : std::clamp((last - busy_since_) / 10, 1.0, 60.0));
  }
  // The ranks of a job also share a rate, and take turns.
  bool is_check_due(double last, double time) const {
    const bool paused = time > last_read_ + kPauseSeconds;
    return time >= std::max(paused ? last + 1 : next_visit(last), last + share_of_job_);
  }

 private:
  static constexpr double kChecksPerSecond = 25;  // for a source, by all ranks together
  static constexpr double kPauseSeconds = 2;

  const double share_of_job_;
  double busy_since_ = 0;
  double last_read_ = 0;
};

}  // namespace sds
