#include "core/src/cost/block_depth.h"

#include <cmath>
#include <numeric>
#include <vector>

namespace sds {
namespace {

uint64_t whole(double value) { return static_cast<uint64_t>(std::min(value + 0.5, 0x1p63)); }

// Every run starts at the offset plus a multiple of this.
uint64_t common_grain(const Runs& runs) {
  uint64_t grain = runs.grain;
  for (const Runs::Loop& loop : runs.loops) grain = std::gcd(grain, whole(loop.stride));
  return grain;
}

// The bytes that runs put on each OST. A loop's starts repeat after a period, so only that is gone through.
class Loads {
 public:
  static uint64_t period(const Runs::Loop& loop, uint64_t round) {
    return round / std::gcd(round, whole(loop.stride));
  }
  static double count_starts(const Runs& runs, uint64_t round) {
    double starts = 1;
    for (const Runs::Loop& loop : runs.loops)
      starts *= std::min<double>(std::ceil(loop.count), period(loop, round));
    return starts;
  }

  Loads(const Runs& runs, const Striping& striping)
      : runs_(runs), stripe_(striping.bytes), round_(striping.count * stripe_), rises_(striping.count + 2) {
    add_loop(0, runs.offset % round_, 1);
  }

  double busiest_share() const {
    double load = 0;
    double most = 0;
    for (const double rise : rises_) most = std::max(most, load += rise);
    return most / (runs_.count() * length());
  }

 private:
  uint64_t length() const { return std::max<uint64_t>(1, whole(runs_.bytes)); }

  void add_loop(size_t depth, uint64_t start, double weight) {
    if (depth == runs_.loops.size()) return add_run(start, weight);
    const Runs::Loop& loop = runs_.loops[depth];
    const uint64_t turns = period(loop, round_);
    const double full = std::floor(loop.count / turns);
    for (uint64_t turn = 0; turn < turns && turn < loop.count; ++turn) {
      add_loop(depth + 1, start, weight * (full + std::clamp(loop.count - full * turns - turn, 0.0, 1.0)));
      start = (start + whole(loop.stride) % round_) % round_;
    }
  }

  void add_run(uint64_t start, double weight) {
    const uint64_t rounds = length() / round_;
    const uint64_t end = start + length() % round_;
    add_below(round_, weight * rounds);
    add_below(start, -weight);
    add_below(std::min(end, round_), weight);
    if (end > round_) add_below(end - round_, weight);
  }

  // All bytes of a round up to `end`.
  void add_below(uint64_t end, double weight) {
    const uint64_t ost = end / stripe_;
    rises_[0] += weight * stripe_;
    rises_[ost] -= weight * (stripe_ - end % stripe_);
    rises_[ost + 1] -= weight * (end % stripe_);
  }

  const Runs& runs_;
  uint64_t stripe_;
  uint64_t round_;
  std::vector<double> rises_;  // of each OST's load over the one before
};

double busiest_share(Runs runs, const Striping& striping) {
  constexpr double kMostStarts = 1024;  // more load the OSTs that they touch about evenly
  constexpr uint64_t kMostOsts = 4096;
  if (striping.count == 1) return 1;
  const uint64_t round = striping.count * striping.bytes;
  if (Loads::count_starts(runs, round) > kMostStarts) runs.join(striping.bytes);
  if (Loads::count_starts(runs, round) > kMostStarts || striping.count > kMostOsts)
    return 1 / concurrency(runs, striping);
  return Loads(runs, striping).busiest_share();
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

double block_depth(const Runs& runs, const Striping& striping) { return target_load(runs, striping).depth; }

void TargetLoad::scale(double factor) {
  depth *= factor;
  gaps *= factor;
}

void TargetLoad::add(const TargetLoad& other) {
  depth += other.depth;
  gaps += other.gaps;
}

TargetLoad target_load(Runs runs, const Striping& striping) {
  runs.join(kRowBytes);  // a smaller gap cannot skip a row
  const uint64_t grain = common_grain(runs);
  const double count = runs.count();
  TargetLoad load{.share = busiest_share(runs, striping)};
  load.depth = count * units_overlapped(runs.offset, grain, runs.bytes, kRowBytes) * load.share;
  // The stripes that one run has on an OST follow each other there.
  const double osts =
      std::min<double>(striping.count, units_overlapped(runs.offset, grain, runs.bytes, striping.bytes));
  load.gaps = std::clamp(count * osts * load.share, 1.0, std::max(1.0, count));
  return load;
}

TargetLoad scattered_load(TargetLoad load, double reads, const Striping& striping) {
  // Balls in bins: the fullest holds the mean and about this much more.
  const double bins = std::max(1.0, load.share * striping.count);
  const double mean = reads / bins;
  const double excess = (1 - 1 / bins) * std::max(1.0, std::sqrt(2 * mean * std::log(bins)));
  const double fullest = std::min(reads, mean + excess);
  load.scale(fullest);
  load.share *= fullest / reads;
  return load;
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
