// The read path's use of its ArraySampler.
#include <utility>

#include "core/src/os/lock.h"
#include "core/src/reading/read_path.h"

namespace sds {
namespace {

constexpr double kSmallArrayBytes = 256 << 10;
constexpr uint64_t kLatelyReads = 64;
constexpr double kExaminingSeconds = 4e-6;
constexpr double kFewReads = 8;

// A longer read has waited for storage, or has decoded more than a small array.
bool is_light(double array_bytes, double seconds) {
  return seconds < (array_bytes <= kSmallArrayBytes ? 300e-6 + 10e-9 * array_bytes : 100e-6);
}

}  // namespace

uint64_t ReadPath::sample_array(const Part& part, bool is_new, double time) {
  OpenArray* array = part.array.get();
  const uint64_t elements = array != nullptr ? product(array->array.shape) : 0;
  const double bytes = array != nullptr ? static_cast<double>(elements) * array->array.element_bytes : 0;
  const Lock lock;
  ++examined_;
  array_sampler.stop_skipping();
  const bool is_other =
      array != nullptr && examined_ > std::exchange(array->last_examined, examined_) + kLatelyReads;
  if (part.is_delivered() || (array != nullptr && array->source->has_route())) {
    array_sampler.observe_other(elements, ArraySampler::kEnough);
    return is_other ? 1 : 0;
  }
  if (!is_light(bytes, part.seconds)) {
    array_sampler.observe_other(elements,
                                bytes <= kSmallArrayBytes ? kFewReads : part.seconds / kExaminingSeconds);
    return is_other ? 1 : 0;
  }
  if (array != nullptr && !std::exchange(array->source->was_read, true)) {
    array_sampler.observe_other(elements, kFewReads);  // a series with a file for each step is traced whole
  } else if ((is_new || is_other || !Sampler::is_quick(part.seconds)) &&
             environment().sample) {  // or a streak does better
    array_sampler.observe_quick(elements, time);
    sampled_reason_ = part.outcome.reason;
    if (array != nullptr) sampled_element_bytes_ = array->array.element_bytes;
  }
  // An array that the samples keep meeting stands for the reads between them.
  const ArraySampler::Skipped skipped = array_sampler.take_skipped();
  if (is_other) return 1 + skipped.reads;
  if (skipped.reads > 0 && part.selection != nullptr && part.selection->elements() > 0 &&
      array->is_traced()) {
    spool_.will_change(part.array);
    array->patterns.repeat_last(skipped.reads, skipped.seconds);
  }
  return 0;
}

bool ReadPath::count_skipped(uint64_t array_elements, double seconds, double time) {
  const Lock lock;
  if (!is_light(static_cast<double>(array_elements) * sampled_element_bytes_, seconds) ||
      array_sampler.is_due(time))
    return false;
  array_sampler.skip(seconds);
  spool_.count({.reason = sampled_reason_}, seconds);
  return true;
}

}  // namespace sds
