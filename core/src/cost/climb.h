// The inner loop of the search for layouts. models/search.py chooses where it starts, and what it is for.
#pragma once

#include <functional>

#include "core/src/formats/messages.h"

namespace sds {

struct ClimbLimits {
  Dims longest_sides;
  uint64_t fewest_elements;  // of a tile
  uint64_t most_elements;
  bool keep_order;
};

// Changes the tile shape and the axis order until no small step makes the layout cheaper. Returns its cost.
double climb(Layout& layout, const ClimbLimits& limits, const std::function<double(const Layout&)>& cost_of);

}  // namespace sds
