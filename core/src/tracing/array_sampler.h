// Finding out what is behind an identifier takes longer than a small read, and planning one takes a tenth of
// it. So where SDS has done nothing for a long run of such reads, of whatever arrays, only some are examined.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <utility>

namespace sds {

// Of one read path. Only `may_skip` and `is_skipping` need no lock.
class ArraySampler {
 public:
  static constexpr double kEnough = 256;  // quick reads

  struct Skipped {
    uint64_t reads = 0;
    double seconds = 0;
  };

  bool is_skipping() const { return allowed_.load(std::memory_order_relaxed) > 0; }
  // A much larger array than those so far is always examined.
  bool may_skip(uint64_t array_elements) const { return array_elements <= 2 * most_elements_; }
  // A slow program can afford to be examined, and its trace should not lag.
  bool is_due(double time) const { return time > last_time_ + 0.25; }

  void skip(double seconds) {
    allowed_.store(std::max<int>(allowed_, 1) - 1, std::memory_order_relaxed);
    skipped_ = {skipped_.reads + 1, skipped_.seconds + seconds};
  }
  Skipped take_skipped() { return std::exchange(skipped_, {}); }

  // Comes first for each read that is examined.
  void stop_skipping() { allowed_ = 0; }
  // Of a read that SDS could not have made much faster.
  void observe_quick(uint64_t array_elements, double time) {
    most_elements_ = std::max<uint64_t>(most_elements_, array_elements);
    credit_ = std::min(credit_ + 1, 2 * kEnough);
    last_time_ = time;
    // With the next read these are primes, so that no loop keeps in step.
    if (credit_ >= kEnough) allowed_ = credit_ < kEnough + 16 ? 126 : 1020;
  }
  // Of a read that has to be seen. It takes so many quick ones to make up for missing another like it.
  void observe_other(uint64_t array_elements, double quick_reads) {
    if (!may_skip(array_elements)) return;
    credit_ = std::max(credit_ - quick_reads, -kMostDebt);
    if (credit_ <= 0) most_elements_ = 0;
  }

 private:
  static constexpr double kMostDebt = 1e5;

  std::atomic<int> allowed_ = 0;
  std::atomic<uint64_t> most_elements_ = 0;
  double credit_ = 0;
  double last_time_ = 0;
  Skipped skipped_;
};

}  // namespace sds
