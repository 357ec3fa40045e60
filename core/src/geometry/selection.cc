#include "core/src/geometry/selection.h"

namespace sds {

uint64_t Range::count_below(uint64_t index) const {
  if (index <= start) return 0;
  const uint64_t distance = index - start;
  const uint64_t passed =
      stride == 1 ? distance : distance / stride * block + std::min(distance % stride, block);
  return std::min(length, passed - std::min(passed, skip));
}

Selection::Selection(const Slab& slab) : elements_(1), slab_(slab) {
  for (const Range& range : slab) {
    elements_ *= range.length;
    bounds_.start.push_back(range.at(0));
    bounds_.size.push_back(range.span());
  }
}

Selection Selection::points(size_t rank, std::vector<uint64_t> coordinates) {
  Selection result;
  result.kind_ = Kind::kPoints;
  result.elements_ = coordinates.size() / rank;
  result.coordinates_ = std::move(coordinates);
  result.summarize(rank, 1);
  return result;
}

std::optional<Selection> Selection::blocks(size_t rank, std::vector<uint64_t> corners) {
  Selection result;
  result.kind_ = Kind::kBlocks;
  const size_t count = corners.size() / (2 * rank);
  result.coordinates_ = std::move(corners);
  result.placements_.resize(count * (rank + 1));
  result.summarize(rank, 2);
  const auto elements = result.place_blocks(0, count, 0, 0);
  if (!elements) return std::nullopt;
  result.elements_ = *elements;
  return result;
}

void Selection::summarize(size_t rank, size_t points_per_piece) {
  const size_t width = rank * points_per_piece;
  for (size_t axis = 0; axis < rank; ++axis) {
    uint64_t low = UINT64_MAX;
    uint64_t high = 0;
    uint64_t total = 0;
    for (size_t at = axis; at < coordinates_.size(); at += width) {
      const uint64_t first = coordinates_[at];
      const uint64_t last = coordinates_[at + width - rank];
      low = std::min(low, first);
      high = std::max(high, last);
      total += last - first + 1;
    }
    bounds_.start.push_back(low);
    bounds_.size.push_back(high - low + 1);
    slab_.push_back(Range::dense(low, total / (coordinates_.size() / width)));
  }
}

// Blocks [first, last) agree on all axes before `axis`. Returns their elements per index of those axes.
std::optional<uint64_t> Selection::place_blocks(size_t first, size_t last, size_t axis, uint64_t offset) {
  const size_t rank = slab_.size();
  if (axis == rank) {
    placements_[first * (rank + 1) + rank] = offset;
    return last == first + 1 ? std::optional<uint64_t>(1) : std::nullopt;
  }
  const auto low = [&](size_t block) { return point(2 * block)[axis]; };
  const auto high = [&](size_t block) { return point(2 * block + 1)[axis]; };
  uint64_t total = 0;
  while (first < last) {
    size_t next = first + 1;
    while (next < last && low(next) == low(first) && high(next) == high(first)) ++next;
    if (next < last && low(next) <= high(first)) return std::nullopt;
    const auto row = place_blocks(first, next, axis + 1, offset + total);
    if (!row) return std::nullopt;
    total += *row * (high(first) - low(first) + 1);
    for (; first < next; ++first) placements_[first * (rank + 1) + axis] = *row;
  }
  return total;
}

size_t Selection::pieces() const {
  if (kind_ == Kind::kBlocks) return placements_.size() / (slab_.size() + 1);
  return kind_ == Kind::kPoints ? elements_ : elements_ > 0;
}

Selection::Piece Selection::piece(size_t index) const {
  const size_t rank = slab_.size();
  Piece result;
  if (kind_ == Kind::kSlab) {
    Dims lengths;
    for (const Range& range : slab_) lengths.push_back(range.length);
    result.slab = slab_;
    result.strides = packed_strides(lengths, source_order(rank), 1);
    return result;
  }
  const bool block = kind_ == Kind::kBlocks;
  const uint64_t* low = point(block ? 2 * index : index);
  const uint64_t* high = block ? low + rank : low;
  for (size_t axis = 0; axis < rank; ++axis) {
    result.slab.push_back(Range::dense(low[axis], high[axis] - low[axis] + 1));
    result.strides.push_back(block ? placements_[index * (rank + 1) + axis] : 1);
  }
  result.offset = block ? placements_[index * (rank + 1) + rank] : index;
  return result;
}

Selection Selection::placed(uint64_t first, bool new_axis) const {
  if (elements_ == 0) return {};
  if (kind_ == Kind::kSlab) {
    Slab slab(new_axis ? 1 : 0, Range::dense(0, 1));
    for (const Range& range : slab_) slab.push_back(range);
    slab[0].start += first;
    return Selection(slab);
  }
  const size_t rank = slab_.size();
  std::vector<uint64_t> moved;
  for (auto at = coordinates_.begin(); at != coordinates_.end(); at += rank) {
    moved.push_back(first + (new_axis ? 0 : *at));
    moved.insert(moved.end(), new_axis ? at : at + 1, at + rank);
  }
  const size_t moved_rank = new_axis ? rank + 1 : rank;
  if (kind_ == Kind::kPoints) return points(moved_rank, std::move(moved));
  return blocks(moved_rank, std::move(moved)).value_or(Selection());  // they are in order still
}

Selection Selection::stretched(uint64_t length) const {
  if (kind_ == Kind::kSlab) {
    Slab slab = slab_;
    slab[0] = Range::dense(bounds_.start[0], length);
    return Selection(slab);
  }
  const size_t rank = slab_.size();
  std::vector<uint64_t> corners = coordinates_;
  for (size_t last = rank; last < corners.size(); last += 2 * rank)
    corners[last] = bounds_.start[0] + length - 1;
  return blocks(rank, std::move(corners)).value_or(Selection());
}

Selection Selection::part(uint64_t first, uint64_t limit) const {
  if (kind_ == Kind::kBlocks || elements_ <= limit) return *this;
  if (kind_ == Kind::kPoints) {
    const uint64_t count = std::min(limit, elements_ - first);
    return points(slab_.size(), {point(first), point(first) + count * slab_.size()});
  }
  Slab slab = slab_;
  uint64_t row = elements_;
  for (Range& range : slab) {
    row /= range.length;
    const uint64_t ordinal = first / row;
    first %= row;
    range = range.slice(ordinal, std::clamp<uint64_t>(limit / row, 1, range.length - ordinal));
    if (row <= limit) break;
  }
  return Selection(slab);
}

}  // namespace sds
