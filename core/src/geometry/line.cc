#include "core/src/geometry/line.h"

#include <numeric>
#include <utility>

namespace sds {

constexpr uint64_t kMaxKnownPlaces = 1 << 14;

void Line::note_read(const Box& cover) {
  for (uint64_t place = cover.start[axis_]; place < cover.end(axis_); ++place) {
    const auto [entry, is_new] = is_read_.try_emplace(place, true);
    if (!std::exchange(entry->second, true)) --unread_;
  }
  ++reads_;
  tiles_read_ += product(cover.size);
}

bool Line::move_to(const Box& cover) {
  if (cover.start.size() != last_.start.size() || is_read_.size() > kMaxKnownPlaces) return false;
  size_t moved_axes = 0;
  size_t axis = 0;
  for (size_t a = 0; a < cover.start.size(); ++a) {
    if (cover.start[a] != last_.start[a] || cover.size[a] != last_.size[a]) ++moved_axes, axis = a;
  }
  if (moved_axes > 1 || (step_ > 0 && axis != axis_) ||
      std::max(cover.size[axis], last_.size[axis]) > kMaxKnownPlaces)
    return false;
  axis_ = axis;
  if (step_ == 0) note_read(last_);
  note_read(cover);
  const uint64_t from = last_.end(axis);
  const uint64_t to = cover.end(axis);
  has_risen_ = has_risen_ || to > from;
  has_fallen_ = has_fallen_ || to < from;
  // Wide reads leave nothing out only if they touch.
  const uint64_t distance = std::max(from, to) - std::min(from, to);
  const uint64_t width = std::max(cover.size[axis], last_.size[axis]);
  if (width > 1 && distance > width && step_ == 0) return false;
  step_ = width > 1 ? 1 : std::gcd(step_, distance);
  return true;
}

std::vector<uint64_t> Line::follow(const TileGrid& grid, const Box& bounds, uint64_t most,
                                   uint64_t& last_reads) {
  Box cover = grid.cover(bounds);
  if (cover == last_) return {};
  if (!move_to(cover)) *this = {};
  last_ = cover;
  if (step_ == 0) return {};
  if (reads_ == 2) expected_reads_ = last_reads;
  last_reads = reads_;

  const uint64_t width = cover.size[axis_];
  cover.size[axis_] = 1;
  const uint64_t reads_ahead =
      std::max(3 * (reads_ - 2), expected_reads_ - std::min(expected_reads_, reads_));
  const uint64_t wanted = std::min(reads_ahead * width, most / product(cover.size));
  std::vector<uint64_t> tiles;
  if (2 * unread_ > wanted) return tiles;  // so that they can be asked for together
  const uint64_t origin = cover.start[axis_];
  const uint64_t count = grid.counts()[axis_];
  const auto name = [&](uint64_t place) {
    if (place >= count || !is_read_.try_emplace(place, false).second) return;  // also if it is below 0
    ++unread_;
    cover.start[axis_] = place;
    Dims position = cover.start;
    do {
      tiles.push_back(grid.number(position));
    } while (advance(position, cover, grid.layout().order));
  };
  for (uint64_t steps = 1; unread_ < wanted && steps <= width + 4 * wanted; ++steps) {
    if (has_risen_) name(origin + steps * step_);
    if (has_fallen_) name(origin - steps * step_);
  }
  return tiles;
}

}  // namespace sds
