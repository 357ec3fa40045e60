// Finding out what is behind an ncid takes longer than a small read of a cached file does, and no replica
// could make up for it. So once many openings in a row have had only such reads, those of the next are just
// counted.
#pragma once

#include <atomic>
#include <cstdint>

namespace sds {

// A race can only have a read traced or not.
class LightOpenings {
 public:
  // Of all the reads of one opening.
  static bool is_light(double seconds) { return seconds < 250e-6; }

  bool may_skip(double seconds_so_far, uint64_t elements) const {
    return in_a_row_ >= kConvincingOpenings && is_light(seconds_so_far) && elements <= most_elements_;
  }

  // Adds a read's time to that of its opening.
  void note_read(double& seconds_so_far, uint64_t elements, double seconds) {
    if (!is_light(seconds_so_far)) return;
    if (seconds_so_far == 0 && in_a_row_ < kConvincingOpenings) ++in_a_row_;
    if (!is_light(seconds_so_far += seconds)) {
      in_a_row_ = 0;
      most_elements_ = 0;
    } else if (elements > most_elements_) {
      most_elements_ = elements;
    }
  }

 private:
  static constexpr int kConvincingOpenings = 16;

  std::atomic<int> in_a_row_ = 0;
  std::atomic<uint64_t> most_elements_ = 0;
};

}  // namespace sds
