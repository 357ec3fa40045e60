// Summarizes the reads of one dataset. It needs the lock.
#pragma once

#include <unordered_map>

#include "core/src/cost/pattern.h"
#include "core/src/formats/source.h"
#include "core/src/reading/outcome.h"

namespace sds {

// A column that was read whole, and by which the program may go on to choose rows.
struct KeyColumn {
  std::string dataset;
  std::string member;
  uint64_t rows = 0;
  uint64_t address = 0;
};

struct Observation {
  const Selection& selection;
  double seconds;
  const Outcome& outcome;
  uint64_t processes;
  double ranks_per_core;
  bool collective;
  MemberShare members;
  const KeyColumn* key;  // may be null
  uint64_t steps_at_once = 0;
};

class PatternTable {
 public:
  // Returns by how many bytes the table has grown. `process` differs after a fork.
  size_t add(const Observation& observation, int process);

  // Counts more reads like the last, which HDF5 served.
  void repeat_last(double reads, double seconds);

  // Of a read that its caller has described. There must be none with its key yet.
  void set(const Pattern& pattern) { changed_.push_back(&(entries_[pattern.key].pattern = pattern)); }

  bool has_changes() const { return !changed_.empty(); }
  // Hands over the patterns that have new reads, for as long as `take` returns true, and clears their counts.
  template <class Take>
  void take_changes(const Take& take) {
    for (bool more = true; more && has_changes(); changed_.pop_back()) {
      more = take(*changed_.back());
      clear_counts(*changed_.back());
    }
  }
  void forget_changes() {
    take_changes([](const Pattern&) { return true; });
  }

 private:
  struct Entry {
    Pattern pattern;
    std::vector<uint64_t> last_start;
    uint64_t last_step = 0;  // of the last move along one axis
    bool moved = false;      // by the last read
    bool declined = false;
    Pattern::Axis* stepped = nullptr;
    int process = 0;
  };

  static void clear_counts(Pattern& pattern);
  static void count_reads(Entry& entry, double reads, double seconds);
  static void follow_position(Entry& entry, const Box& bounds);

  std::unordered_map<uint64_t, Entry> entries_;
  Entry* last_ = nullptr;
  std::vector<Pattern*> changed_;
};

struct TracedDataset {
  explicit TracedDataset(Dataset dataset);

  std::string encoded;  // as traces have it
  PatternTable patterns;
};

}  // namespace sds
