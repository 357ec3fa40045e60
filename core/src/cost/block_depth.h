// Block depth and block gap (Liu et al., section IV), in closed form.
#pragma once

#include "core/src/geometry/per_axis.h"
#include "proto/messages.h"

namespace sds {

// Eight data disks with blocks of 512 bytes: one such row adds one block to the depth of each disk.
constexpr uint64_t kRowBytes = uint64_t{8} * 512;

struct Striping : pb::Striping {
  Striping() : pb::Striping{.count = 1, .bytes = 1 << 20} {}
  void check();
};

// The bytes of a file that a read touches: one run, repeated by nested loops. Counts may be means.
struct Runs {
  struct Loop {
    double count;
    double stride;
  };

  uint64_t offset = 0;
  uint64_t grain = 0;  // if not 0, the offset is known only up to a multiple of this
  double bytes = 0;
  PerAxis<Loop, 2 * kMaxRank + 1> loops;  // innermost first

  void repeat(double count, double stride) {
    if (count > 1) loops.push_back({count, stride});
  }
  double count() const;
  double span() const;
  // Makes one run of those that are less than `gap` bytes apart.
  void join(double gap);
};

// How many units a run overlaps, on average over all starts that equal `offset` modulo `grain`.
double units_overlapped(uint64_t offset, uint64_t grain, double length, uint64_t unit);

// On how many OSTs the runs lie: the concurrency of Tian, chapter 4.
double concurrency(Runs runs, const Striping& striping);

// The blocks that the busiest disk serves. It equals the paper's loop where the strides are whole rows, and
// otherwise the loop's mean over the alignments that the strides go through.
double block_depth(const Runs& runs, const Striping& striping);

// What a read puts in the queue of the OST that has most of it.
struct TargetLoad {
  double share = 1;  // of the read's bytes
  double depth = 0;
  double gaps = 0;  // the runs there, each of which begins with a seek

  void scale(double factor);
  void add(const TargetLoad& other);
};

TargetLoad target_load(Runs runs, const Striping& striping);

// Of so many reads that each make `load`, at random places.
TargetLoad scattered_load(TargetLoad load, double reads, const Striping& striping);

// The sum of the paper's gaps per axis: the length read on the fastest, and what is left unread on the
// others.
double block_gap(const Dims& lengths, const Dims& shape, const Dims& order);

}  // namespace sds
