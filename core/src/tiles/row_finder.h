// Finds where rows of a table lie in a sorted replica. That is cheap if their keys are close to each other.
#pragma once

#include "core/src/tiles/pipeline.h"

namespace sds {

// It remembers its last answer, as a program goes on to the same rows of the next column. Thread-safe.
class RowFinder {
 public:
  using Positions = std::shared_ptr<const std::vector<uint64_t>>;

  // The position of each row. Null if that takes reading more than `most` rows. Throws as the pipeline
  // does.
  Positions find(Pipeline& pipeline, const Replica& replica, std::vector<uint64_t> rows, double most);

 private:
  struct Search {
    uint64_t replica;
    std::vector<uint64_t> rows;
    double most;
    Positions positions;
  };

  std::shared_ptr<const Search> last_;
};

// How many rows an irregular selection takes. 0 unless it takes each of them whole.
uint64_t count_whole_rows(const Selection& selection, const Dims& shape);
// Those rows, in its order.
std::vector<uint64_t> rows_of(const Selection& selection);

}  // namespace sds
