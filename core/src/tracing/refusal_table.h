// Counts the reads that only HDF5 could serve, by file and reason, so that commands can name the cause. It
// needs the lock.
#pragma once

#include <algorithm>
#include <string_view>

#include "proto/messages.h"

namespace sds {

class RefusalTable {
 public:
  // Whether it lasts until the user changes the program or the file.
  static bool is_refusal(pb::Fallback outcome) {
    using enum pb::Fallback;
    return (outcome >= VARIABLE_LENGTH_TYPE && outcome <= CONVERSION && outcome != EMPTY_DATASET) ||
           outcome == FILE_IN_MEMORY || outcome == FILE_LOCKED || outcome == FETCH_FAILED;
  }

  void count(std::string_view path, std::string_view dataset, pb::Fallback reason, double seconds) {
    if (entries_.size() >= kMaxFiles) std::erase_if(entries_, [](auto& each) { return each.reads == 0; });
    auto found = find(path, reason);
    if (found == entries_.rend() && entries_.size() >= kMaxFiles) found = find(path = dataset = {}, reason);
    pb::Refusal& entry =
        found != entries_.rend()
            ? *found
            : entries_.emplace_back(pb::Refusal{std::string(path), std::string(dataset), reason});
    entry.reads += 1;
    entry.seconds += seconds;
  }

  // Hands over those with new reads, for as long as `take` returns true. Returns whether it got to the end.
  // It frees nothing.
  template <class Take>
  bool take_changes(const Take& take) {
    for (pb::Refusal& entry : entries_) {
      if (entry.reads == 0) continue;
      const bool more = take(entry);
      entry.reads = entry.seconds = 0;
      if (!more) return false;
    }
    return true;
  }

 private:
  static constexpr size_t kMaxFiles = 64;  // between two flushes; more are counted with no path

  std::vector<pb::Refusal>::reverse_iterator find(std::string_view path, pb::Fallback reason) {
    return std::find_if(entries_.rbegin(), entries_.rend(),
                        [&](auto& each) { return each.reason == reason && each.path == path; });
  }

  std::vector<pb::Refusal> entries_;
};

}  // namespace sds
