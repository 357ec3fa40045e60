#include "core/src/cost/coverage.h"

#include <cmath>
#include <numeric>

namespace sds {

Coverage coverage(const Access& access, const Box& region, const Dims& cell) {
  Coverage result;
  for (size_t a = 0; a < cell.size(); ++a) {
    const Range& range = access.piece[a];
    const uint64_t size = region.size[a];
    const uint64_t side = std::min(cell[a], size);
    const uint64_t grain = range.span() >= size ? 0 : access.alignment[a];
    const uint64_t offset = range.at(0) - std::min(range.at(0), region.start[a]);
    const double spanned =
        std::min<double>(ceil_div(size, side), units_overlapped(offset, grain, range.span(), side));
    double cells = spanned;
    if (range.stride > 1) {
      const double per_block = units_overlapped(offset, std::gcd(grain, range.stride), range.block, side);
      cells = std::min(cells, ceil_div(range.length, range.block) * per_block);
    }
    const double extent = std::min<double>(side, size / cells);
    result.axes.push_back({cells, cells > 1 ? (spanned - 1) / (cells - 1) : 1, extent, range.length / cells});
    result.cells *= cells;
    result.cell_elements *= extent;
  }
  return result;
}

Runs cell_runs(const Coverage& covered, const Box& region, const Dims& order, double cell_bytes) {
  Runs runs;
  runs.bytes = cell_bytes;
  runs.grain = static_cast<uint64_t>(std::clamp(cell_bytes, 1.0, 0x1p62));
  double stride = cell_bytes;
  for (size_t i = order.size(); i-- > 0;) {
    const Coverage::Axis& axis = covered.axes[order[i]];
    runs.repeat(axis.cells, axis.step * stride);
    stride *= region.size[order[i]] / axis.extent;
  }
  runs.join(1);
  return runs;
}

Runs element_runs(const Access& access, const Dims& shape, uint64_t element_bytes) {
  Runs runs;
  runs.bytes = element_bytes;
  runs.grain = kRowBytes / 2;  // where HDF5 put the dataset is not known
  uint64_t stride = element_bytes;
  for (size_t a = shape.size(); a-- > 0;) {
    const Range& range = access.piece[a];
    runs.offset += range.at(0) * stride;
    runs.grain = std::gcd(runs.grain, access.alignment[a] * stride);
    runs.repeat(std::min(range.block, range.length), stride);
    runs.repeat(ceil_div(range.length, range.block), static_cast<double>(range.stride) * stride);
    stride *= shape[a];
  }
  runs.join(1);
  return runs;
}

Runs sieve(const Runs& wanted) {
  if (wanted.bytes >= kSieveBytes) return wanted;
  Runs reads = wanted;
  reads.bytes = kSieveBytes;
  reads.loops = {};
  double inner = wanted.bytes;
  for (const Runs::Loop& loop : wanted.loops) {
    const double held = inner > kSieveBytes ? 1 : std::floor((kSieveBytes - inner) / loop.stride) + 1;
    reads.repeat(std::ceil(loop.count / held), loop.stride * held);
    inner += (loop.count - 1) * loop.stride;
  }
  return reads;
}

double runs_per_cell(const Access& access, const Coverage& covered) {
  double count = 1;
  bool packed = true;
  for (size_t a = covered.axes.size(); a-- > 0;) {
    const Range& range = access.piece[a];
    const Coverage::Axis& axis = covered.axes[a];
    if (!packed) {
      count *= axis.taken;
    } else if (range.stride > 1) {
      count *= std::max(1.0, axis.taken / range.block);
    }
    packed = packed && axis.taken >= axis.extent && axis.cells <= 1;
  }
  return count;
}

Runs runs_in_chunk(const Dataset& dataset, Access access, const Coverage& covered) {
  for (size_t a = 0; a < covered.axes.size(); ++a)
    access.piece[a] = access.piece[a].slice(0, std::llround(std::max(1.0, covered.axes[a].taken)));
  return element_runs(access, dataset.chunk, dataset.element_bytes);
}

// On a Hilbert curve a box breaks into as many runs as its surface has cells, over twice the rank (Moon et
// al., 2001), and those fall on the OSTs as if at random.
Runs hilbert_runs(const Coverage& covered, const Layout& layout, double cell_bytes) {
  double surface = 0;
  double rank = 0;
  bool sparse = false;
  for (size_t a = 0; a < covered.axes.size(); ++a) {
    if (layout.tile[a] >= layout.region.size[a]) continue;
    const Coverage::Axis& axis = covered.axes[a];
    rank += 1;
    surface += covered.cells / axis.cells *
               std::max(0.0, 1 - (axis.cells - 1) * axis.extent / layout.region.size[a]);
    sparse |= axis.step > 1.5;
  }
  const double count = sparse ? covered.cells : std::clamp(surface / std::max(rank, 1.0), 1.0, covered.cells);
  Runs runs;
  runs.bytes = covered.cells * cell_bytes / count;
  runs.grain = static_cast<uint64_t>(std::clamp(cell_bytes, 1.0, 0x1p62));
  runs.repeat(count, runs.grain * 0x1p20);
  return runs;
}

std::optional<Access> part_within(Access access, const Box& box) {
  if (!access.bounds.overlaps(box)) return std::nullopt;
  access.bounds = access.bounds.intersection(box);
  for (size_t a = 0; a < box.size.size(); ++a) {
    Range& range = access.piece[a];
    if (access.alignment[a] != 0)
      range = {access.bounds.start[a], range.length, range.stride, range.block, 0};
    const uint64_t first = range.count_below(box.start[a]);
    range = range.slice(first, range.count_below(box.end(a)) - first);
    if (range.length == 0) return std::nullopt;
  }
  return access;
}

}  // namespace sds
