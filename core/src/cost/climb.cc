#include "core/src/cost/climb.h"

#include <utility>

namespace sds {

double climb(Layout& layout, const ClimbLimits& limits, const std::function<double(const Layout&)>& cost_of) {
  constexpr double kWorthAStep = 0.995;
  const size_t rank = layout.tile.size();
  Layout tried = layout;
  Layout best = layout;
  double cost = cost_of(layout);
  double least = cost;
  const auto consider = [&] {
    if (const double found = cost_of(tried); found < least) {
      least = found;
      best = tried;
    }
  };
  // Doubles one side and halves another. Either may be `rank`, for none.
  const auto resize = [&](size_t longer, size_t shorter) {
    if (longer == shorter || (longer < rank && layout.tile[longer] == limits.longest_sides[longer]) ||
        (shorter < rank && layout.tile[shorter] == 1))
      return;
    if (longer < rank) tried.tile[longer] = std::min(2 * tried.tile[longer], limits.longest_sides[longer]);
    if (shorter < rank) tried.tile[shorter] = ceil_div(tried.tile[shorter], 2);
    const uint64_t elements = product(tried.tile);
    if (limits.fewest_elements <= elements && elements <= limits.most_elements) consider();
    tried.tile = layout.tile;
  };
  // Steps that keep the tile's size are more, so they are tried only where the others gain nothing.
  for (bool keeps_size = false;;) {
    for (size_t a = 0; a < rank && !keeps_size; ++a) {
      resize(a, rank);
      resize(rank, a);
    }
    for (size_t a = 0; a < rank && keeps_size; ++a) {
      for (size_t b = 0; b < rank; ++b) resize(a, b);
    }
    for (size_t at = 1; at < rank && keeps_size && !limits.keep_order; ++at) {
      std::swap(tried.order[at - 1], tried.order[at]);
      consider();
      tried.order = layout.order;
    }
    if (least < kWorthAStep * cost) {
      cost = least;
      layout = tried = best;
      keeps_size = false;
    } else if (std::exchange(keeps_size, true)) {
      return cost;
    }
  }
}

}  // namespace sds
