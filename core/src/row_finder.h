// Finds where rows of a table lie in a sorted replica. That is cheap if their keys are close to each other.
#pragma once

#include "core/src/replica_reader.h"

namespace sds {

// For one thread at a time. It remembers its last answer, as a program goes on to the same rows of the next
// column.
class RowFinder {
 public:
  // The position of each row, valid until the next call. Null if that takes looking at more than `most` rows.
  // Throws as the reader does.
  const std::vector<uint64_t>* find(ReplicaReader& reader, const Replica& replica, std::vector<uint64_t> rows,
                                    double most);
  // Of an answer that is too large to keep.
  void trim();

 private:
  bool search(ReplicaReader& reader, const Replica& replica, double most);

  uint64_t replica_ = 0;
  std::vector<uint64_t> rows_;
  std::vector<uint64_t> positions_;
  double most_ = 0;
  bool found_ = false;
};

// The rows that an irregular selection takes, in its order. Empty unless it takes each of them whole.
std::vector<uint64_t> whole_rows(const Selection& selection, const Dims& shape);

}  // namespace sds
