#include "core/src/geometry/stepper.h"

#include <utility>

namespace sds {

constexpr uint64_t kMaxStepsAhead = 32;

std::vector<uint64_t> Stepper::follow(const TileGrid& grid, const Box& bounds, uint64_t most) {
  Box cover = grid.cover(bounds);
  const Box last = std::exchange(last_, cover);
  if (last.start.empty()) return {};
  size_t moved_axes = 0;
  size_t axis = 0;
  for (size_t a = 0; a < cover.start.size(); ++a) {
    if (cover.end(a) != last.end(a)) ++moved_axes, axis = a;
  }
  if (moved_axes == 0) return {};
  const auto step = static_cast<int64_t>(cover.end(axis) - last.end(axis));
  const bool kept = moved_axes == 1 && axis == axis_ && step == step_;
  streak_ = kept ? streak_ + 1 : 0;
  ahead_ = kept && ahead_ > 0 ? ahead_ - 1 : 0;
  axis_ = axis;
  step_ = moved_axes == 1 ? step : 0;

  // Only the tiles that a step adds. More are named once half are used up, so that it is worth waking a
  // thread.
  const uint64_t added = std::min<uint64_t>(cover.size[axis], std::abs(step));
  if (step > 0) cover.start[axis] += cover.size[axis] - added;
  cover.size[axis] = added;
  const uint64_t steps_ahead = std::min({2 * streak_, kMaxStepsAhead, ceil_div(most, product(cover.size))});
  std::vector<uint64_t> tiles;
  if (2 * ahead_ > steps_ahead) return tiles;
  for (const uint64_t origin = cover.start[axis]; ahead_ < steps_ahead && tiles.size() < most;) {
    cover.start[axis] = origin + ++ahead_ * step;
    if (cover.start[axis] >= grid.counts()[axis]) break;  // also if it has wrapped around below 0
    cover.size[axis] = std::min(added, grid.counts()[axis] - cover.start[axis]);
    Dims position = cover.start;
    do {
      tiles.push_back(grid.number(position));
    } while (tiles.size() < most && advance(position, cover, grid.layout().order));
  }
  return tiles;
}

}  // namespace sds
