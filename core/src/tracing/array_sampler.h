// Finding out what is behind an identifier takes longer than a small read. So where a program keeps going
// from one array to the next, and SDS has done nothing for any of them, only some reads are examined.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <utility>

namespace sds {

// Of one read path. Only `may_skip` and `is_skipping` need no lock.
class ArraySampler {
 public:
  bool is_skipping() const { return allowed_.load(std::memory_order_relaxed) > 0; }
  // A larger array than those so far is always examined.
  bool may_skip(uint64_t array_elements) const { return array_elements <= 2 * most_elements_; }

  void skipped() {
    allowed_.store(std::max<int>(allowed_, 1) - 1, std::memory_order_relaxed);
    ++skipped_;
  }
  // Returns how many reads were skipped since the last call.
  uint64_t take_skipped() { return std::exchange(skipped_, 0); }

  // Of an array that was not read lately, by a read that SDS could not have made faster.
  void observe_quick(uint64_t array_elements) {
    most_elements_ = std::max<uint64_t>(most_elements_, array_elements);
    credit_ = std::min(credit_ + 1, 2 * kEnough);
    if (credit_ >= kEnough) allowed_ = kSkipped;
  }
  // Of a read that has to be seen. It takes so many quick ones to make up for missing another like it.
  void observe_other(uint64_t array_elements, double quick_reads) {
    if (!may_skip(array_elements)) return;
    credit_ = std::max(credit_ - quick_reads, -kMostDebt);
    allowed_ = 0;
    if (credit_ <= 0) most_elements_ = 0;
  }

  static constexpr double kEnough = 256;

 private:
  static constexpr int kSkipped = 126;  // with the next they are a prime, so that no loop keeps in step
  static constexpr double kMostDebt = 1e5;

  std::atomic<int> allowed_ = 0;
  std::atomic<uint64_t> most_elements_ = 0;
  double credit_ = 0;
  uint64_t skipped_ = 0;
};

}  // namespace sds
