#include <cmath>

#include "core/binding/common.h"
#include "core/src/cost/climb.h"
#include "core/src/cost/direct_reads.h"
#include "core/src/cost/netcdf3_reads.h"
#include "core/src/filters/filter.h"
#include "core/src/formats/index.h"

namespace sds {
namespace {

// From an object with these attributes. A plan asks for many, and encoding each would take longer.
Layout layout_of(const nb::handle& given) {
  const auto dims = [&](const char* name) { return dims_of(nb::cast<Sizes>(given.attr(name))); };
  return {{.order = dims("order"),
           .tile = dims("tile"),
           .tile_order = pb::TileOrder{nb::cast<uint32_t>(given.attr("tile_order"))},
           .region = {{dims("start"), dims("size")}},
           .split_fields = nb::cast<bool>(given.attr("split_fields")),
           .codec = pb::Codec{nb::cast<uint32_t>(given.attr("codec"))}}};
}

// A dataset's patterns, decoded once, to be costed under many layouts.
constexpr double kManyReads = 32;

class Workload {
 public:
  Workload(const nb::bytes& dataset, const std::vector<nb::bytes>& patterns,
           const std::vector<double>& coefficients, const nb::bytes& source_striping,
           const nb::bytes& replica_striping, uint64_t tile_cache_bytes, size_t direct_threads)
      : dataset_(decode_dataset(view(dataset))),
        source_striping_(decode_striping(view(source_striping))),
        replica_striping_(decode_striping(view(replica_striping))),
        tile_cache_bytes_(tile_cache_bytes),
        coefficients_(coefficients_of(coefficients)) {
    for (const nb::bytes& pattern : patterns) patterns_.push_back(decode_pattern(view(pattern), dataset_));
    for (const Pattern& pattern : patterns_) {
      const Placement placement = original_for(pattern, direct_threads);
      original_.push_back(mean_seconds(placement, pattern));
      original_alone_.push_back(predict(coefficients_, read_cost(placement, mean_access(pattern)).features));
    }
  }

  std::vector<std::array<double, 3>> original_seconds() const {
    std::vector<std::array<double, 3>> result;
    for (const Seconds& seconds : original_) result.push_back({seconds.storage, seconds.fetch, seconds.call});
    return result;
  }

  std::vector<double> replica_seconds(const nb::handle& given, const std::pair<double, double>& compression,
                                      bool as_routed, const std::optional<nb::bytes>& striping) const {
    const Layout layout = layout_of(given);
    check_layout(layout, dataset_);
    const Placement placement{dataset_,
                              &layout,
                              striping ? decode_striping(view(*striping)) : replica_striping_,
                              tile_cache_bytes_,
                              {compression.first, compression.second}};
    std::vector<double> result(patterns_.size(), HUGE_VAL);
    for (size_t i = 0; i < patterns_.size(); ++i) {
      if (!layout.region.contains(patterns_[i].bounds())) continue;
      const Seconds seconds = mean_seconds(placement, patterns_[i]);
      if (!as_routed || is_taken(placement, i, seconds)) result[i] = seconds.cold();
    }
    return result;
  }

  using Arrangement = std::pair<Sizes, Sizes>;  // axis order and tile shape

  std::pair<Arrangement, double> climbed(const std::vector<Arrangement>& seeds, const Corners& region,
                                         bool split_fields, const std::vector<double>& weights,
                                         uint64_t field_bytes, const Sizes& longest_sides, uint64_t fewest,
                                         uint64_t most, bool keep_order) const {
    require(
        !seeds.empty() && weights.size() == patterns_.size() && longest_sides.size() == dataset_.shape.size(),
        "a climb needs a seed, a weight for each pattern and a side for each axis");
    const auto cost_of = [&](const Layout& layout) {
      check_layout(layout, dataset_);
      const Placement placement{dataset_, &layout, replica_striping_, tile_cache_bytes_};
      double total = 0;
      for (size_t i = 0; i < patterns_.size(); ++i) {
        if (weights[i] <= 0) continue;
        const Seconds seconds = mean_seconds(placement, patterns_[i]);
        // A read cannot tell that other ranks or later reads share its tiles, and so may pass over what
        // would be best for all.
        const bool may_share = patterns_[i].readers > 1 || patterns_[i].reads > kManyReads;
        const bool is_declined = may_share && !is_taken(placement, i, seconds);
        total += weights[i] * (seconds.cold() + (is_declined ? original_[i].cold() : 0));
      }
      return total *
             (1 + double{sizeof(IndexRecord)} / (product(layout.tile) * field_bytes));  // space breaks ties
    };
    Layout seed{{.region = box_of(region), .split_fields = split_fields}};
    Layout layout;
    double least = HUGE_VAL;
    for (const auto& [order, tile] : seeds) {
      seed.order = dims_of(order);
      seed.tile = dims_of(tile);
      if (const double cost = cost_of(seed); cost < least) {
        least = cost;
        layout = seed;
      }
    }
    least = climb(layout, {dims_of(longest_sides), fewest, most, keep_order}, cost_of);
    layout.tile_order = pb::TileOrder::HILBERT;
    return {{{layout.order.begin(), layout.order.end()}, {layout.tile.begin(), layout.tile.end()}},
            cost_of(layout) / least};
  }

 private:
  Seconds mean_seconds(const Placement& placement, const Pattern& pattern) const {
    return predict(coefficients_, pattern_features(placement, pattern));
  }

  // As a read's plan decides. It judges each read alone, and learns better only from a loop within cached
  // tiles.
  bool is_taken(const Placement& replica, size_t pattern, const Seconds& mean) const {
    const Cost alone = read_cost(replica, mean_access(patterns_[pattern]));
    return is_better(predict(coefficients_, alone.features), original_alone_[pattern]) ||
           (is_loop(patterns_[pattern]) && alone.footprint <= tile_cache_bytes_ &&
            is_better(mean, original_[pattern]));
  }

  // By HDF5 or by SDS. Where the client's choice depends on more than a pattern tells, by the faster.
  Placement original_for(const Pattern& pattern, size_t direct_threads) const {
    const Placement by_hdf5{dataset_, nullptr, source_striping_, dataset_.chunk_cache_bytes};
    const Placement by_sds{dataset_, nullptr, source_striping_, tile_cache_bytes_, {}, direct_threads};
    if (direct_threads == 0 || !pattern.key_shares.empty() ||
        !std::all_of(dataset_.filters.begin(), dataset_.filters.end(), Filter::numbered))
      return by_hdf5;
    const Selection selection(mean_access(pattern).piece);
    const bool is_local = source_striping_.count == 1;  // as far as can be told here
    if (pattern.collective)
      return is_faster_than_collective(dataset_, selection, pattern.processes, is_local) ? by_sds : by_hdf5;
    if (pattern.pieces <= 1) {
      const bool waits = dataset_.format != 0 && gains_from_batching(dataset_, selection);  // as it is cold
      if (waits || is_faster_directly(dataset_, selection)) return by_sds;
      if (dataset_.filters.empty()) return by_hdf5;
    }
    return mean_seconds(by_sds, pattern).cold() < mean_seconds(by_hdf5, pattern).cold() ? by_sds : by_hdf5;
  }

  Dataset dataset_;
  Striping source_striping_;
  Striping replica_striping_;
  uint64_t tile_cache_bytes_;
  Features coefficients_;
  std::vector<Pattern> patterns_;
  std::vector<Seconds> original_;
  std::vector<Seconds> original_alone_;  // of a read that gains nothing from others
};

std::vector<double> read_features(const nb::bytes& dataset_message,
                                  const std::optional<nb::bytes>& layout_message, const Hyperslab& hyperslab,
                                  const nb::bytes& striping, uint64_t processes, uint64_t aggregators,
                                  bool warm, size_t direct_threads,
                                  const std::vector<std::pair<uint64_t, uint64_t>>& rank_grid,
                                  double ranks_per_core) {
  const Dataset dataset = decode_dataset(view(dataset_message));
  std::optional<Layout> layout;
  if (layout_message) layout = decode_layout(view(*layout_message), dataset);
  Access access = Access::of(selection_of(hyperslab, layout ? layout->region : dataset.whole()));
  access.processes = processes;
  access.collective = aggregators > 0;
  access.aggregators = aggregators;
  access.ranks_per_core = ranks_per_core;
  require(rank_grid.empty() || rank_grid.size() == dataset.shape.size(),
          "a grid of ranks has the wrong rank");
  for (const auto& [places, step] : rank_grid) access.rank_grid.push_back({places, step});
  for (size_t a = 0; a < rank_grid.size(); ++a)
    access.bounds.size[a] = dataset.shape[a] - access.bounds.start[a];
  const Placement placement{dataset,
                            layout ? &*layout : nullptr,
                            decode_striping(view(striping)),
                            dataset.chunk_cache_bytes,
                            {},
                            direct_threads};
  Features features = read_cost(placement, access).features;
  if (warm) features.scale(Tier::kStorage, 0);
  return {features.values.begin(), features.values.end()};
}

Runs runs_of(uint64_t offset, uint64_t bytes, const std::vector<std::pair<uint64_t, uint64_t>>& loops) {
  Runs runs;
  runs.offset = offset;
  runs.bytes = bytes;
  for (const auto& [count, stride] : loops) runs.repeat(count, stride);
  return runs;
}

}  // namespace

void bind_cost(nb::module_& m) {
  m.def("read_features", &read_features, "dataset"_a, "layout"_a.none(), "hyperslab"_a,
        "striping"_a = nb::bytes(""), "processes"_a = 1, "aggregators"_a = 0, "warm"_a = false,
        "direct_threads"_a = 0, "rank_grid"_a = std::vector<std::pair<uint64_t, uint64_t>>(),
        "ranks_per_core"_a = 0,
        "The features of one read from a replica or, with no layout, from the original. In a grid of ranks, "
        "with the places and the step of each axis, it is the first rank's read.");
  m.def(
      "is_known_filter", [](uint64_t number) { return Filter::numbered(number) != nullptr; }, "number"_a);
  m.def(
      "block_depth",
      [](uint64_t offset, uint64_t bytes, const std::vector<std::pair<uint64_t, uint64_t>>& loops,
         const nb::bytes& striping) {
        return block_depth(runs_of(offset, bytes, loops), decode_striping(view(striping)));
      },
      "offset"_a, "length"_a, "loops"_a, "striping"_a,
      "Of a run that (count, stride) loops repeat, innermost first.");
  m.def(
      "concurrency",
      [](uint64_t offset, uint64_t bytes, const std::vector<std::pair<uint64_t, uint64_t>>& loops,
         const nb::bytes& striping) {
        return concurrency(runs_of(offset, bytes, loops), decode_striping(view(striping)));
      },
      "offset"_a, "length"_a, "loops"_a, "striping"_a);
  m.def(
      "pattern_key",
      [](const std::vector<std::array<uint64_t, 3>>& axes) {
        Slab slab;
        for (const auto& [length, stride, block] : axes) slab.push_back({0, length, stride, block, 0});
        return pattern_key(slab, 1);
      },
      "axes"_a, "Of a hyperslab with this length, stride and block on each axis.");
  m.def(
      "check_activity",
      [](const nb::bytes& dataset_message, const std::vector<nb::bytes>& patterns) {
        const Dataset dataset = decode_dataset(view(dataset_message));
        for (const nb::bytes& pattern : patterns) decode_pattern(view(pattern), dataset);
      },
      "dataset"_a, "patterns"_a, "Raises DamagedError unless the patterns can be costed.");
  nb::class_<Workload>(m, "Workload")
      .def(nb::init<const nb::bytes&, const std::vector<nb::bytes>&, const std::vector<double>&,
                    const nb::bytes&, const nb::bytes&, uint64_t, size_t>(),
           "dataset"_a, "patterns"_a, "coefficients"_a, "source_striping"_a, "replica_striping"_a,
           "tile_cache_bytes"_a, "direct_threads"_a = 0)
      .def("original_seconds", &Workload::original_seconds,
           "Of each pattern's mean read: storage, fetch and call.")
      .def("replica_seconds", &Workload::replica_seconds, "layout"_a, "compression"_a, "as_routed"_a,
           "striping"_a = nb::none(),
           "Of each pattern's mean read. Infinite outside the region and, as routed, where the engine would "
           "decline.")
      .def(
          "climbed", &Workload::climbed, "seeds"_a, "region"_a, "split_fields"_a, "weights"_a,
          "field_bytes"_a, "longest_sides"_a, "fewest"_a, "most"_a, "keep_order"_a,
          "The best order and tile near the best seed, and its cost in Hilbert order over that in row-major. "
          "The region must hold the patterns that have a weight.");
}

}  // namespace sds
