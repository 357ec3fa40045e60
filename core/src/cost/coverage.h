// Which cells and which stored bytes a read touches, in closed form.
#pragma once

#include <optional>

#include "core/src/cost/cost.h"

namespace sds {

// How a piece lies on a grid of tiles or chunks.
struct Coverage {
  struct Axis {
    double cells;   // touched
    double step;    // from one touched cell to the next
    double extent;  // their mean size, which is smaller at the far edge
    double taken;   // mean indices selected in one
  };
  PerAxis<Axis> axes;
  double cells = 1;
  double cell_elements = 1;
};

Coverage coverage(const Access& access, const Box& region, const Dims& cell);

// Where the touched cells are in a file that stores the grid row-major in `order`.
Runs cell_runs(const Coverage& covered, const Box& region, const Dims& order, double cell_bytes);
Runs hilbert_runs(const Coverage& covered, const Layout& layout, double cell_bytes);
// The selected bytes of a row-major array.
Runs element_runs(const Access& access, const Dims& shape, uint64_t element_bytes);
Runs runs_in_chunk(const Dataset& dataset, Access access, const Coverage& covered);
// HDF5 fills its sieve buffer from the start of a short run, and takes from it all runs that it holds.
Runs sieve(const Runs& wanted);
// How many packed pieces the selected part of one cell has, if the cell is stored in the source's order.
double runs_per_cell(const Access& access, const Coverage& covered);

// As much of a piece as can fall in the box. Nothing if it is known to miss it.
std::optional<Access> part_within(Access access, const Box& box);

}  // namespace sds
