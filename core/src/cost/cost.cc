#include "core/src/cost/cost.h"

#include <cmath>
#include <numeric>
#include <utility>

#include "core/src/cost/coverage.h"
#include "core/src/cost/netcdf3_reads.h"
#include "core/src/filters/filter.h"
#include "core/src/formats/index.h"

namespace sds {
namespace {

constexpr double kUnstreamedBytes = 8 << 20;  // at the start of each run
constexpr double kConnections = 16;           // as core/remote/fetcher.py has them
using pb::Feature;

constexpr double kLineBytes = 64;
// Beyond so much, the tile cache keeps a tile only once reads have come back to it, and in fresh memory.
constexpr double kKeptAtOnceBytes = 16 << 20;
constexpr double kFetchesUntilKept = 3;
constexpr double kCachedBytes = 1 << 20;  // that a core keeps close at hand

// Of `draws` independent draws that each take the share `taken` of a whole, the share that is new.
double new_share(double taken, double draws) {
  if (draws <= 1 || taken <= 0) return 1;
  return taken >= 1 ? 1 / draws : -std::expm1(draws * std::log1p(-taken)) / (taken * draws);
}

// Of runs that fall on the OSTs as if at random.
TargetLoad random_load(const Runs& runs, const Striping& striping) {
  Runs one = runs;
  one.loops = {};
  return scattered_load(target_load(one, striping), runs.count(), striping);
}

void add_source_reads(Cost& cost, Runs reads, const Striping& striping) {
  Features& features = cost.features;
  cost.load = target_load(reads, striping);
  features[Feature::SOURCE_READS] = reads.count();
  features[Feature::SOURCE_BYTES] = reads.count() * reads.bytes;
  features[Feature::BLOCK_DEPTH] = cost.load.depth;
  reads.join(kRowBytes);
  features[Feature::SOURCE_GAPS] = reads.count();
}

Cost contiguous_cost(const Placement& placement, const Access& access) {
  const Dataset& dataset = placement.dataset;
  const Runs wanted = element_runs(access, dataset.shape, dataset.element_bytes);
  Runs reads = wanted;
  if (access.collective && placement.direct_threads == 0) {
    reads.join(HUGE_VAL);  // MPI-IO's aggregators read through the gaps
  } else if (placement.direct_threads > 0) {
    reads.join(kSourceGapBytes);
  } else {
    reads = sieve(wanted);
  }
  reads.bytes = std::min(reads.bytes, static_cast<double>(product(dataset.shape)) * dataset.element_bytes);
  Cost cost;
  add_source_reads(cost, reads, placement.striping);
  cost.features[Feature::SOURCE_RUNS] = wanted.count();
  // The sieve buffer is a cache of one read.
  cost.footprint = reads.count() == 1 && wanted.bytes < kSieveBytes ? 0 : HUGE_VAL;
  return cost;
}

Cost netcdf3_cost(const Placement& placement, const Access& access) {
  const bool direct = placement.direct_threads > 0;
  const Runs wanted = netcdf3_runs(placement.dataset, access);
  Runs reads = direct ? wanted : netcdf3_blocks(wanted);
  if (direct) reads.join(kSourceGapBytes);
  Cost cost;
  Features& features = cost.features;
  add_source_reads(cost, reads, placement.striping);
  if (!direct) features[Feature::SOURCE_READS] = features[Feature::SOURCE_BYTES] / kNetcdf3BlockBytes;
  features[Feature::SOURCE_RUNS] = direct ? wanted.count() : netcdf3_copies(access, wanted);
  cost.footprint = wanted.span() < kNetcdf3BlockBytes ? 0 : HUGE_VAL;  // libnetcdf keeps its last block
  return cost;
}

Cost chunked_cost(const Placement& placement, const Access& access) {
  const Dataset& dataset = placement.dataset;
  const Box whole = dataset.whole();
  const Coverage covered = coverage(access, whole, dataset.chunk);
  double chunk_bytes = dataset.element_bytes;  // edge chunks are stored whole
  double chunk_count = 1;
  for (size_t a = 0; a < dataset.chunk.size(); ++a) {
    chunk_bytes *= dataset.chunk[a];
    chunk_count *= ceil_div(dataset.shape[a], dataset.chunk[a]);
  }
  if (dataset.written_chunks > 0) chunk_count = dataset.written_chunks;
  const bool filtered = !dataset.filters.empty();
  const double stored =
      filtered && dataset.stored_bytes > 0 ? std::max(1.0, dataset.stored_bytes / chunk_count) : chunk_bytes;

  Cost cost;
  Features& features = cost.features;
  cost.footprint = covered.cells * chunk_bytes;
  features[Feature::CHUNKS] = covered.cells;
  features[Feature::SOURCE_RUNS] = covered.cells * runs_per_cell(access, covered);
  if (!filtered && (chunk_bytes > placement.cache_bytes ||
                    placement.direct_threads > 0)) {  // HDF5 then reads each run straight from the file
    Runs reads = runs_in_chunk(dataset, access, covered);
    reads.repeat(covered.cells, chunk_bytes);
    if (placement.direct_threads > 0) reads.join(kSourceGapBytes);
    add_source_reads(cost, reads, placement.striping);
    return cost;
  }
  add_source_reads(cost, cell_runs(covered, whole, source_order(whole.size.size()), stored),
                   placement.striping);
  features[Feature::SOURCE_READS] = 0;  // one for each chunk, which the next term covers
  features[Feature::CHUNKS_LOADED] = covered.cells;
  for (uint64_t filter : dataset.filters) {
    const double decoded = cost.footprint * (dataset.decode_factor > 0 ? dataset.decode_factor : 1);
    if (filter == Filter::kDeflate) {
      features[Feature::INFLATED_BYTES] = decoded;
      features[Feature::DEFLATED_BYTES] = decoded * stored / chunk_bytes;
    } else if (filter != Filter::kShuffle && filter != Filter::kFletcher32) {
      features[Feature::UNFILTERED_BYTES] = decoded;
    }
  }
  return cost;
}

// Mirrors the choice of kernel in copy_strided.
void add_copying(Features& features, const Placement& placement, const Access& access,
                 const Coverage& covered) {
  const Layout& layout = *placement.layout;
  const size_t rank = layout.order.size();
  double elements = 1;
  size_t result_fastest = rank - 1;
  size_t tile_fastest = rank - 1;
  for (size_t i = 0; i < rank; ++i) {
    elements *= access.piece[i].length;
    if (access.piece[i].length > 1) result_fastest = i;
    if (covered.axes[layout.order[i]].extent > 1) tile_fastest = layout.order[i];
  }
  const auto run = [&](size_t a) {
    const Range& range = access.piece[a];
    return range.stride > 1 ? std::min<double>(range.block, covered.axes[a].taken) : covered.axes[a].taken;
  };
  const double shortest = std::min(run(result_fastest), run(tile_fastest));
  if (shortest >= 2 && result_fastest == tile_fastest) {
    features[Feature::REPLICA_RUNS] = elements / shortest;
  } else if (shortest >= 2 && shortest * placement.dataset.element_bytes >= 32) {  // as wide as the vectors
    features[Feature::TRANSPOSED_BYTES] = elements * placement.dataset.element_bytes;
  } else {
    features[Feature::GATHERED_ELEMENTS] = elements;
  }
  const Coverage::Axis& along = covered.axes[result_fastest];
  if (along.cells <= 1 || along.taken * placement.dataset.element_bytes >= kLineBytes) return;
  // Several tiles fill each line of the result, and so many lines are written before the next one's turn.
  double lines = 1;
  bool is_faster = false;
  for (const uint64_t a : layout.order) {
    if (a != result_fastest) lines *= is_faster ? access.piece[a].length : covered.axes[a].taken;
    is_faster = is_faster || a == result_fastest;
  }
  features[Feature::SCATTERED_RUNS] =
      elements / along.taken * std::min(1.0, lines * kLineBytes / kCachedBytes);
}

double round_trips(const Placement& placement) {
  return placement.layout == nullptr || placement.layout->has_predictable_places() ? 1 : 2;
}

Cost replica_cost(const Placement& placement, const Access& access) {
  const Layout& layout = *placement.layout;
  const Coverage covered = coverage(access, layout.region, layout.tile);
  const bool split = layout.split_fields && access.members.count > 0;
  const double fields = split ? access.members.count : 1;
  const double field_bytes = (split ? access.members.bytes : placement.dataset.element_bytes) / fields;
  const double tile_bytes = covered.cell_elements * field_bytes;
  const double stored = std::max(1.0, tile_bytes * placement.compression.stored_share);
  const bool curved = layout.tile_order == pb::TileOrder::HILBERT;
  const Runs tiles = curved ? hilbert_runs(covered, layout, stored)
                            : cell_runs(covered, layout.region, layout.order, stored);
  Runs records = cell_runs(covered, layout.region, layout.order, sizeof(IndexRecord));
  records.join(kIndexGapBytes);

  Cost cost;
  Features& features = cost.features;
  cost.footprint = fields * covered.cells * tile_bytes;
  cost.load = curved ? random_load(tiles, placement.striping) : target_load(tiles, placement.striping);
  cost.load.add(target_load(records, placement.striping));
  cost.load.scale(fields);
  features[Feature::BLOCK_DEPTH] = cost.load.depth;
  features[Feature::REPLICA_DEPTH] = features[Feature::BLOCK_DEPTH];
  features[Feature::REPLICA_WAITS] = round_trips(placement);
  features[Feature::REPLICA_READS] = fields * (tiles.count() + records.count());
  features[Feature::REPLICA_GAPS] = features[Feature::REPLICA_READS] - 2;
  features[Feature::REPLICA_BYTES] = fields * (covered.cells * stored + records.count() * records.bytes);
  features[Feature::GIVEN_SECONDS] = cost.footprint * placement.compression.decode_seconds_per_byte;
  features[Feature::TILES] = fields * covered.cells;
  add_copying(features, placement, access, covered);
  return cost;
}

// SDS does the same work as HDF5 would for these pieces, but by the pipeline that reads replicas.
void turn_direct(Cost& cost, const Placement& placement) {
  Features& features = cost.features;
  const auto move = [&](Feature from, Feature to) { features[to] += std::exchange(features[from], 0); };
  const double threads = std::clamp<double>(features[Feature::CHUNKS_LOADED], 1, placement.direct_threads);
  features[Feature::DIRECT_INFLATED_BYTES] = std::exchange(features[Feature::INFLATED_BYTES], 0) / threads;
  features[Feature::DIRECT_DEFLATED_BYTES] = std::exchange(features[Feature::DEFLATED_BYTES], 0) / threads;
  features[Feature::DIRECT_UNFILTERED_BYTES] =
      std::exchange(features[Feature::UNFILTERED_BYTES], 0) / threads;
  features[Feature::REPLICA_WAITS] = 1;
  features[Feature::REPLICA_DEPTH] = features[Feature::BLOCK_DEPTH];
  features[Feature::REPLICA_GAPS] = std::exchange(features[Feature::SOURCE_GAPS], 0) - 1;
  if (placement.dataset.filters.empty()) {
    features[Feature::CHUNKS] = features[Feature::SOURCE_READS];
    cost.footprint = HUGE_VAL;  // only the page cache keeps them
  }
  move(Feature::SOURCE_READS, Feature::REPLICA_READS);
  move(Feature::CHUNKS_LOADED, Feature::REPLICA_READS);
  move(Feature::CHUNKS, Feature::TILES);
  move(Feature::SOURCE_RUNS, Feature::REPLICA_RUNS);
}

Cost cost_if_written(const Placement& placement, const Access& access) {
  if (placement.layout != nullptr) return replica_cost(placement, access);
  Cost cost = placement.dataset.format != 0     ? netcdf3_cost(placement, access)
              : placement.dataset.chunk.empty() ? contiguous_cost(placement, access)
                                                : chunked_cost(placement, access);
  if (placement.direct_threads > 0) turn_direct(cost, placement);
  return cost;
}

// A chunk that was never written costs only its lookup.
Cost piece_cost(const Placement& placement, const Access& access) {
  const Dataset& dataset = placement.dataset;
  if (dataset.written_chunks == 0) return cost_if_written(placement, access);
  const auto chunks_in = [&](const Access& each) {
    return coverage(each, dataset.whole(), dataset.chunk).cells;
  };
  const std::optional<Access> part = part_within(access, dataset.written);
  Cost cost = part ? cost_if_written(placement, *part) : Cost();
  if (placement.layout == nullptr) {
    double share = dataset.written_chunks;
    for (size_t a = 0; a < dataset.chunk.size(); ++a)
      share /= ceil_div(dataset.written.size[a], dataset.chunk[a]);
    cost.features.scale(Tier::kStorage, share);
    cost.features.scale(Tier::kFetch, share);
    cost.load.scale(share);
    cost.footprint *= share;
  }
  cost.features[placement.is_batched() ? Feature::TILES : Feature::CHUNKS] +=
      std::max(0.0, chunks_in(access) - (part ? chunks_in(*part) : 0));
  return cost;
}

// The same members, everywhere within its bounds.
Access whole_of(const Access& access) {
  Access whole = Access::of(Selection(slab_of(access.bounds)));
  whole.members = access.members;
  return whole;
}

void take(Features& features, Tier tier, const Features& from, double factor) {
  for (uint32_t f = 0; f < pb::kFeatureCount; ++f) {
    if (kTiers[f] == tier) features.values[f] = from.values[f] * factor;
  }
}

double fetched_bytes(const Cost& cost) {
  return cost.features[Feature::SOURCE_BYTES] + cost.features[Feature::REPLICA_BYTES];
}

double fetched_share(const Cost& part, const Cost& whole) {
  if (fetched_bytes(whole) <= 0) return 1;
  const double cells = whole.features[Feature::TILES] + whole.features[Feature::CHUNKS_LOADED];
  if (cells > 0 && std::isfinite(part.footprint)) return part.footprint / whole.footprint;
  return fetched_bytes(part) / fetched_bytes(whole);
}

// All the pieces of one read, of which some share tiles or chunks.
Cost pieces_cost(const Placement& placement, const Access& access) {
  Cost cost = piece_cost(placement, access);
  if (access.pieces <= 1) return cost;
  const double share = fetched_share(cost, piece_cost(placement, whole_of(access)));
  const double fresh = access.pieces * new_share(share, access.pieces);
  const bool sieved = placement.layout == nullptr && placement.dataset.chunk.empty();
  Features& features = cost.features;
  features.scale(Tier::kStorage, fresh);
  features.scale(Tier::kFetch, fresh);
  features.scale(Tier::kCall, access.pieces);
  features[Feature::CHUNKS] *= fresh / access.pieces;
  features[Feature::TILES] *= fresh / access.pieces;
  if (placement.is_batched()) {
    features[Feature::REPLICA_WAITS] = round_trips(placement);
    features[Feature::REPLICA_GAPS] += (placement.layout != nullptr ? 2 : 1) * (fresh - 1);
  }
  cost.footprint = sieved ? HUGE_VAL : cost.footprint * fresh;
  cost.load = scattered_load(cost.load, fresh, placement.striping);
  return cost;
}

// Repeats the piece along one axis, as often as it is asked to and as fits the bounds. Returns how often.
uint64_t widen(Access& access, size_t a, double times, uint64_t step) {
  const uint64_t low = access.bounds.start[a];
  const uint64_t span = std::min(access.piece[a].span(), access.bounds.size[a]);
  const uint64_t most = (access.bounds.size[a] - span) / step + 1;
  const auto turns = static_cast<uint64_t>(std::min<double>(times, most));
  access.piece[a] =
      step <= span ? Range::dense(low, span + (turns - 1) * step) : Range::hyperslab(low, step, turns, span);
  if (turns == most) access.alignment[a] = 0;
  return turns;
}

// Of all the ranks together. What several of them need is read from the disks once.
TargetLoad job_load(const Placement& placement, Access access) {
  if (access.rank_grid.empty() || access.pieces > 1) {
    access.pieces *= access.processes;
    access.bounds = placement.layout != nullptr ? placement.layout->region : placement.dataset.whole();
    return pieces_cost(placement, access).load;
  }
  for (size_t a = 0; a < access.rank_grid.size(); ++a) {
    const auto [places, step] = access.rank_grid[a];
    if (places > 1 && step > 0) widen(access, a, places, step);
  }
  return piece_cost(placement, access).load;
}

// With the queue of the busiest OST, in which the other ranks' requests wait too.
Cost queued_cost(const Placement& placement, const Access& access) {
  Cost cost = pieces_cost(placement, access);
  const TargetLoad& own = cost.load;
  TargetLoad job = access.processes > 1 ? job_load(placement, access) : own;
  // Ranks ask in no order, so their pieces make no longer runs where they touch. Aggregators see to that.
  if (own.depth > 0 && (placement.is_batched() || !access.collective))
    job.gaps = std::max(job.gaps, own.gaps * job.depth / own.depth);
  if (own.depth > 0)
    cost.job_multiple =
        std::clamp<double>(job.depth / job.share * own.share / own.depth, 1, access.processes);
  Features& features = cost.features;
  const bool batched = placement.is_batched();
  const double waited_for = placement.layout != nullptr ? 2 : 1;  // the first of the index and of the data
  features[Feature::TARGET_GAPS] = batched ? std::max(0.0, own.gaps - waited_for) : 0;
  features[Feature::OTHERS_GAPS] = std::max(0.0, job.gaps - own.gaps);
  features[Feature::OTHERS_DEPTH] = std::max(0.0, job.depth - own.depth);
  return cost;
}

// No page cache spares a read this.
double download_seconds(const Features& features, const Placement& placement) {
  const pb::Link& link = placement.dataset.link;
  const double round_trips =
      placement.is_batched()
          ? features[Feature::REPLICA_WAITS] + std::max(0.0, features[Feature::REPLICA_GAPS]) / kConnections
          : features[Feature::SOURCE_GAPS];
  return round_trips * link.round_trip_seconds +
         features[Feature::SOURCE_BYTES] /
             (link.bytes_per_second > 0 ? link.bytes_per_second : kUsualLinkBytes);
}

// The terms that do not grow with the number of pieces, and the paper's products.
void complete(Features& features, const Placement& placement, const Access& access) {
  Dims lengths;
  for (const Range& range : access.piece) lengths.push_back(range.length);
  const Layout* layout = placement.layout;
  const double elements = access.pieces * product(lengths);
  const MemberShare& members = access.members;
  const double bytes = elements * (members.count > 0 ? members.bytes : placement.dataset.element_bytes);
  // Members are picked out of records, or put together into them, one by one.
  const bool split = layout != nullptr && layout->split_fields;
  if (split ? members.count > 1 : members.bytes < placement.dataset.element_bytes) {
    features[Feature::GATHERED_ELEMENTS] += elements * members.count;
  }
  const double processes = access.processes;
  const bool aggregated = access.collective && !placement.is_batched();  // where SDS reads, each rank does
  const double most_aggregators = access.aggregators > 0 ? access.aggregators : placement.striping.count;
  const double aggregators = aggregated ? std::min(processes, most_aggregators) : 0;
  const double contention = (aggregated ? aggregators : processes) / placement.striping.count;
  const double depth = features[Feature::BLOCK_DEPTH];
  const double gap = layout != nullptr
                         ? block_gap(lengths, layout->region.size, layout->order)
                         : block_gap(lengths, placement.dataset.shape, source_order(lengths.size()));
  const double unstreamed = kUnstreamedBytes * std::max(1.0, features[Feature::REPLICA_GAPS] + 1);
  const double fetched = features[Feature::REPLICA_BYTES] + features[Feature::SOURCE_BYTES];
  features[Feature::STREAMED_DEPTH] =
      placement.is_batched() && fetched > unstreamed ? depth * (unstreamed / fetched - 1) : 0;
  features[Feature::CONSTANT] = 1;
  features[Feature::REPLICA_CALL] = placement.is_batched();
  features[Feature::RESULT_BYTES] = bytes;
  features[Feature::BLOCK_GAP] = gap;
  features[Feature::CONTENTION] = contention;
  features[Feature::PROCESSES] = aggregated ? processes : 0;
  features[Feature::AGGREGATORS] = aggregators;
  features[Feature::BYTES_PER_AGGREGATOR] = aggregated ? bytes * processes / aggregators : 0;
  features[Feature::DEPTH_GAP] = depth * gap;
  features[Feature::DEPTH_CONTENTION] = depth * contention;
  features[Feature::GAP_CONTENTION] = gap * contention;
  features[Feature::DEPTH_GAP_CONTENTION] = depth * gap * contention;
  if (access.ranks_per_core > 1) {  // they take turns
    features.scale(Tier::kFetch, access.ranks_per_core);
    features.scale(Tier::kCall, access.ranks_per_core);
  }
  if (layout == nullptr && placement.dataset.storage_factor > 0)
    features.scale(Tier::kStorage, placement.dataset.storage_factor);
  if (layout == nullptr && placement.dataset.source.is_remote())
    features[Feature::GIVEN_SECONDS] = download_seconds(features, placement);
}

auto swept_axis(const Pattern& pattern) {
  return std::max_element(pattern.axes.begin(), pattern.axes.end(),
                          [](auto& a, auto& b) { return a.steps < b.steps; });
}

// Widens `access` to what a loop of such reads covers, and returns how many reads the loop has.
double widen_to_sweep(Access& access, const Pattern& pattern) {
  if (!is_loop(pattern)) return 1;
  const auto swept = swept_axis(pattern);
  const double mean = pattern.reads / std::max(pattern.reads - swept->steps, 1e-9);
  return widen(access, swept - pattern.axes.begin(), mean + 0.5, swept->step);
}

// With what the traces of all the job's ranks tell.
Access job_access(const Pattern& pattern) {
  Access access = mean_access(pattern);
  if (pattern.readers > 0) access.processes = pattern.readers;
  access.ranks_per_core *= static_cast<double>(access.processes) / pattern.processes;
  if (std::ranges::any_of(pattern.axes, [](const Pattern::Axis& axis) { return axis.rank_places > 0; })) {
    for (const Pattern::Axis& axis : pattern.axes)
      access.rank_grid.push_back({axis.rank_places, axis.rank_step});
  }
  return access;
}

}  // namespace

void Features::scale(Tier tier, double factor) {
  for (uint32_t f = 0; f < pb::kFeatureCount; ++f) {
    if (kTiers[f] == tier) values[f] *= factor;
  }
}

Features coefficients_of(std::span<const double> stored) {
  Features result;
  std::copy_n(stored.begin(), std::min(stored.size(), result.values.size()), result.values.begin());
  return result;
}

Seconds predict(const Features& coefficients, const Features& features) {
  double sums[3] = {};
  for (uint32_t f = 0; f < pb::kFeatureCount; ++f) {
    sums[static_cast<int>(kTiers[f])] += coefficients.values[f] * features.values[f];
  }
  return {std::max(0.0, sums[0]), sums[1], sums[2]};
}

Access Access::of(const Selection& selection) {
  Access access;
  access.piece = selection.typical_piece();
  access.pieces = selection.pieces();
  access.alignment = Dims(access.piece.size(), access.pieces > 1 ? 1 : 0);
  access.bounds = selection.bounds();
  return access;
}

Cost read_cost(const Placement& placement, const Access& access) {
  Cost cost = queued_cost(placement, access);
  complete(cost.features, placement, access);
  return cost;
}

Access mean_access(const Pattern& pattern) {
  Access access;
  for (const Pattern::Axis& axis : pattern.axes) {
    const Range range{axis.low, axis.length, axis.stride, axis.block, 0};
    access.piece.push_back(range);
    // A start that happens to be round says nothing, unless the length is as round.
    const uint64_t alignment = pattern.pieces > 1 ? 1 : std::gcd(axis.alignment, axis.length);
    access.alignment.push_back(range.span() >= axis.high - axis.low ? 0 : alignment);
  }
  access.pieces = pattern.pieces;
  access.bounds = pattern.bounds();
  access.processes = pattern.processes;
  access.ranks_per_core = pattern.ranks_per_core;
  access.collective = pattern.collective;
  access.members = {pattern.members, pattern.member_bytes};
  return access;
}

bool is_loop(const Pattern& pattern) {
  const auto swept = swept_axis(pattern);
  return swept->step > 0 && swept->steps >= pattern.reads / 2 && pattern.pieces <= 1;
}

Features pattern_features(const Placement& placement, const Pattern& pattern) {
  const Access access = job_access(pattern);
  const Cost single = queued_cost(placement, access);
  Features features = single.features;

  Access loop = access;
  const double turns = widen_to_sweep(loop, pattern);
  const Cost swept = turns > 1 ? queued_cost(placement, loop) : single;
  if (turns > 1) {
    take(features, Tier::kStorage, swept.features, 1 / turns);
    // Requests that come from different calls cannot be queued together.
    if (placement.is_batched()) {
      const double waits = std::max(1.0, swept.features[Feature::TILES] / single.features[Feature::TILES]);
      features[Feature::REPLICA_WAITS] = round_trips(placement) * waits / turns;
      for (const Feature gaps : {Feature::REPLICA_GAPS, Feature::TARGET_GAPS, Feature::OTHERS_GAPS})
        features[gaps] = single.features[gaps] * waits / turns;
    }
    if (single.footprint <= placement.cache_bytes) take(features, Tier::kFetch, swept.features, 1 / turns);
  }

  const Cost whole = piece_cost(placement, whole_of(access));
  const double loops = pattern.reads / turns / std::max(pattern.visitors, 1e-9);
  const double share = fetched_share(swept, whole);
  const double fresh =
      new_share(share * swept.job_multiple, loops);  // any rank's read fills storage's caches
  features.scale(Tier::kStorage, fresh);
  const double fetches =
      placement.layout != nullptr && whole.footprint > kKeptAtOnceBytes ? kFetchesUntilKept : 1;
  if (whole.footprint <= placement.cache_bytes)
    features.scale(Tier::kFetch, std::min(1.0, fetches * new_share(share, loops)));
  complete(features, placement, access);
  for (const Feature per_request : {Feature::CONTENTION, Feature::PROCESSES, Feature::AGGREGATORS})
    features[per_request] *= fresh / turns;
  return features;
}

bool is_better(const Seconds& replica, const Seconds& original) {
  constexpr double kTimerNoise = 2e-6;
  // Where the two differ only in their storage, the model's error would otherwise decide.
  const double gain = original.cold() - replica.cold();
  const double slack = std::max(0.01 * gain, std::min(0.25 * original.warm(), 0.05 * gain));
  return replica.cold() < kClearlyFaster * original.cold() &&
         replica.warm() <= original.warm() + slack + kTimerNoise;
}

}  // namespace sds
