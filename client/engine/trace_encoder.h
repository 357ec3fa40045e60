#pragma once

#include <span>

#include "core/src/pattern.h"
#include "core/src/source.h"

namespace sds {

// Appends sealed Trace messages to a buffer. One call goes at most 16 KiB past the limit it is given.
class TraceEncoder {
 public:
  explicit TraceEncoder(std::string& buffer) : buffer_(buffer) {}

  // Takes patterns until the buffer has `limit` bytes, and at least one. Returns how many.
  size_t add_activity(const Dataset& dataset, std::span<Pattern* const> patterns, size_t limit);
  void add_outcomes(std::span<const uint64_t> outcomes, bool last);

 private:
  std::string& buffer_;
};

}  // namespace sds
