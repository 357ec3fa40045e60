// Summarizes the reads of one dataset. Used under the engine's lock.
#pragma once

#include <unordered_map>

#include "core/src/pattern.h"

namespace sds {

// A column that was read whole, and by which the program may go on to choose rows.
struct Key {
  std::string dataset;
  std::string member;
  uint64_t rows = 0;
};

struct Observation {
  const Selection& selection;
  double seconds;
  bool redirected;
  uint64_t processes;
  bool collective;
  MemberShare members;
  const Key* key;  // may be null
};

class PatternTable {
 public:
  // Returns by how many bytes the table has grown. `process` differs after a fork.
  size_t add(const Observation& observation, int process);

  // Counts one more read like the last, which HDF5 served.
  void repeat_last(double seconds);

  // Those with reads since the last `clear_counts`.
  const std::vector<Pattern*>& changed() const { return changed_; }
  void clear_counts();

 private:
  struct Entry {
    Pattern pattern;
    std::vector<uint64_t> last_start;
    uint64_t last_step = 0;  // of the last move along one axis
    bool moved = false;      // by the last read
    Pattern::Axis* stepped = nullptr;
    int process = 0;
  };

  static void follow_position(Entry& entry, const Box& bounds);

  std::unordered_map<uint64_t, Entry> entries_;
  Entry* last_ = nullptr;
  std::vector<Pattern*> changed_;
};

}  // namespace sds
