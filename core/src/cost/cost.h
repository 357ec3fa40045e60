// The features of the cost model. Calibration, the recommender and the engine all get them from here.
#pragma once

#include <array>
#include <span>

#include "core/src/cost/block_depth.h"
#include "core/src/cost/pattern.h"
#include "core/src/formats/source.h"

namespace sds {

constexpr uint64_t kSieveBytes = 64 << 10;  // what HDF5 reads at once from a contiguous dataset

constexpr uint64_t kSourceGapBytes = 16 << 10;  // SDS reads through gaps of up to this size in a source

constexpr double kUsualLinkBytes = 100e6;  // in a second, until traces have shown a host's own rate

// What spares a read a feature's cost.
enum class Tier {
  kStorage,  // the page cache
  kFetch,    // the chunk cache or the tile cache
  kCall,     // nothing
};

// There is no default, so that a new feature does not compile until it has a tier.
#pragma GCC diagnostic push
#pragma GCC diagnostic error "-Wswitch"
constexpr Tier tier_of(pb::Feature feature) {
  using enum pb::Feature;
  switch (feature) {
    case BLOCK_DEPTH:
    case BLOCK_GAP:
    case CONTENTION:
    case PROCESSES:
    case AGGREGATORS:
    case BYTES_PER_AGGREGATOR:
    case DEPTH_GAP:
    case DEPTH_CONTENTION:
    case GAP_CONTENTION:
    case DEPTH_GAP_CONTENTION:
    case SOURCE_GAPS:
    case REPLICA_WAITS:
    case REPLICA_GAPS:
    case REPLICA_DEPTH:
    case REPLICA_OPENS:
    case STREAMED_DEPTH:
    case TARGET_GAPS:
    case OTHERS_GAPS:
    case OTHERS_DEPTH:
      return Tier::kStorage;
    case SOURCE_READS:
    case SOURCE_BYTES:
    case CHUNKS_LOADED:
    case INFLATED_BYTES:
    case DEFLATED_BYTES:
    case UNFILTERED_BYTES:
    case REPLICA_READS:
    case REPLICA_BYTES:
    case GIVEN_SECONDS:
    case DIRECT_INFLATED_BYTES:
    case DIRECT_DEFLATED_BYTES:
    case DIRECT_UNFILTERED_BYTES:
      return Tier::kFetch;
    case CONSTANT:
    case CHUNKS:
    case SOURCE_RUNS:
    case TILES:
    case REPLICA_RUNS:
    case GATHERED_ELEMENTS:
    case TRANSPOSED_BYTES:
    case RESULT_BYTES:
    case REPLICA_CALL:
    case SCATTERED_RUNS:
      return Tier::kCall;
  }
  return Tier::kCall;
}
#pragma GCC diagnostic pop

inline constexpr auto kTiers = [] {
  std::array<Tier, pb::kFeatureCount> tiers{};
  for (uint32_t f = 0; f < pb::kFeatureCount; ++f) tiers[f] = tier_of(pb::Feature{f});
  return tiers;
}();

// Indexed by pb::Feature. A model's coefficients have the same form.
struct Features {
  std::array<double, pb::kFeatureCount> values{};

  double& operator[](pb::Feature feature) { return values[static_cast<size_t>(feature)]; }
  double operator[](pb::Feature feature) const { return values[static_cast<size_t>(feature)]; }
  void scale(Tier tier, double factor);
};

// A feature that is not stored costs nothing, and one that is not known is left out.
Features coefficients_of(std::span<const double> stored);

struct Seconds {
  double storage = 0;
  double fetch = 0;
  double call = 0;

  double warm() const { return fetch + call; }
  double cold() const { return storage + fetch + call; }
};
Seconds predict(const Features& coefficients, const Features& features);

struct Compression {
  double stored_share = 1;
  double decode_seconds_per_byte = 0;
};

// Where a dataset's elements can be read from. It refers to its arguments, which must outlive it.
struct Placement {
  const Dataset& dataset;
  const Layout* layout;  // of a replica; null for the original
  Striping striping;
  uint64_t cache_bytes;  // HDF5's chunk cache, or the tile cache
  Compression compression = {};
  size_t direct_threads = 0;  // if SDS reads the original, on how many; 0 if HDF5 does

  // Whether storage is asked for all the pieces of a read at once.
  bool is_batched() const { return layout != nullptr || direct_threads > 0; }
};

// One read, by one rank.
struct Access {
  // Ranks read side by side at so many places on an axis, so far apart.
  struct RankSpacing {
    uint64_t places;
    uint64_t step;
  };

  Slab piece;
  Dims alignment;  // per axis: 0 if the piece starts where it says, else it starts at any multiple of this
  double pieces = 1;
  Box bounds;                      // within which the pieces are scattered
  uint64_t processes = 1;          // that make such a read at the same time
  PerAxis<RankSpacing> rank_grid;  // if it is empty, they read anywhere
  double ranks_per_core = 0;
  bool collective = false;
  uint64_t aggregators = 0;  // if it is not known, one for each OST
  MemberShare members;

  static Access of(const Selection& selection);
};

struct Cost {
  Features features;
  double footprint = 0;  // the bytes of the tiles or chunks that the read needs
  TargetLoad load;
  double job_multiple = 1;  // all ranks together fetch so many times as much
};

// With nothing cached. The placement must hold the access.
Cost read_cost(const Placement& placement, const Access& access);

// Of the pattern's mean read, when a program starts cold and later reads gain from what earlier ones cached.
Features pattern_features(const Placement& placement, const Pattern& pattern);

// As the process that makes it sees it, which knows only the size of its job.
Access mean_access(const Pattern& pattern);
// Whether most of its reads follow the one before along one axis.
bool is_loop(const Pattern& pattern);

constexpr double kClearlyFaster = 0.8;

// A replica takes a read over only if it is clearly faster cold, and hardly slower warm.
bool is_better(const Seconds& replica, const Seconds& original);

}  // namespace sds
