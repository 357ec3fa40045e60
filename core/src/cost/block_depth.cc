#include "core/src/cost/block_depth.h"

#include <cmath>
#include <numeric>

namespace sds {
namespace {

uint64_t whole(double value) { return static_cast<uint64_t>(std::min(value + 0.5, 0x1p63)); }

// Every run starts at the offset plus a multiple of this.
uint64_t common_grain(const Runs& runs) {
  uint64_t grain = runs.grain;
  for (const Runs::Loop& loop : runs.loops) grain = std::gcd(grain, whole(loop.stride));
  return grain;
}

}  // namespace

double Runs::count() const {
  double result = 1;
  for (const Loop& loop : loops) result *= loop.count;
  return result;
}

double Runs::span() const {
  double result = bytes;
  for (const Loop& loop : loops) result += (loop.count - 1) * loop.stride;
  return result;
}

void Runs::join(double gap) {
  size_t joined = 0;
  for (; joined < loops.size() && loops[joined].stride - bytes < gap; ++joined) {
    bytes += (loops[joined].count - 1) * loops[joined].stride;
  }
  if (joined == 0) return;
  std::copy(loops.begin() + joined, loops.end(), loops.begin());
  while (joined-- > 0) loops.pop_back();
}

double units_overlapped(uint64_t offset, uint64_t grain, double length, uint64_t unit) {
  grain = std::gcd(grain, unit);
  const uint64_t last = offset % grain + std::max<uint64_t>(whole(length), 1) - 1;
  return static_cast<double>(last - last % grain) / unit + 1;
}

double concurrency(Runs runs, const Striping& striping) {
  if (striping.count == 1) return 1;
  runs.join(striping.bytes);
  const uint64_t grain = common_grain(runs);
  const double per_run = units_overlapped(runs.offset, grain, runs.bytes, striping.bytes);
  // Strides that share a factor with one round of stripes keep returning to the same OSTs.
  const uint64_t round = striping.count * striping.bytes;
  double starts = 1;
  uint64_t spacing = round;
  for (const Runs::Loop& loop : runs.loops) {
    spacing = std::gcd(spacing, whole(loop.stride));
    starts = std::min(starts * loop.count, static_cast<double>(round) / spacing);
  }
  return std::min<double>(striping.count, starts * per_run);
}

double block_depth(Runs runs, const Striping& striping) {
  runs.join(kRowBytes);  // a smaller gap cannot skip a row
  const double rows = runs.count() * units_overlapped(runs.offset, common_grain(runs), runs.bytes, kRowBytes);
  return rows / concurrency(runs, striping);
}

double block_gap(const Dims& lengths, const Dims& shape, const Dims& order) {
  double gap = 0;
  for (size_t i = 0; i < order.size(); ++i) {
    const uint64_t length = std::min(lengths[order[i]], shape[order[i]]);
    gap += i + 1 == order.size() ? length : shape[order[i]] - length;
  }
  return gap;
}

}  // namespace sds
