#include "core/src/cost/direct_reads.h"

#include "core/src/cost/coverage.h"
#include "core/src/cost/netcdf3_reads.h"

namespace sds {

bool is_faster_directly(const Dataset& dataset, const Selection& selection) {
  constexpr double kFewRequests = 4;
  constexpr double kManyChunks = 16;
  constexpr double kWorthDecodingBytes = 32 << 10;
  if (dataset.format != 0) return is_faster_than_libnetcdf(dataset, selection);
  const Box& bounds = selection.bounds();
  if (dataset.chunk.empty()) {
    uint64_t span = 0;
    for (size_t a = 0; a < bounds.size.size(); ++a) span = span * dataset.shape[a] + bounds.size[a] - 1;
    if (span * dataset.element_bytes < (kFewRequests - 1) * kSieveBytes) return false;
    const Access access = Access::of(selection);
    return access.pieces * sieve(element_runs(access, dataset.shape, dataset.element_bytes)).count() >=
           kFewRequests;
  }
  const Access access = Access::of(selection);
  const Coverage covered = coverage(access, dataset.whole(), dataset.chunk);
  double spanned = 1;
  for (size_t a = 0; a < bounds.size.size(); ++a)
    spanned *= ceil_div(bounds.start[a] % dataset.chunk[a] + bounds.size[a], dataset.chunk[a]);
  const double chunks = std::min(spanned, covered.cells * access.pieces);
  const double chunk_bytes = static_cast<double>(product(dataset.chunk)) * dataset.element_bytes;
  const bool overflows = chunks * chunk_bytes > dataset.chunk_cache_bytes;
  if (chunks >= kManyChunks) return true;
  if (!dataset.filters.empty()) {
    const bool large =
        static_cast<double>(selection.elements()) * dataset.element_bytes >= kWorthDecodingBytes;
    return overflows || large;
  }
  if (chunk_bytes <= dataset.chunk_cache_bytes) return overflows && chunks >= kFewRequests;
  return access.pieces * covered.cells * runs_in_chunk(dataset, access, covered).count() >= kFewRequests;
}

// HDF5 keeps no chunk of a collective read, and each rank decodes all that it needs. For unfiltered data,
// MPI-IO's aggregators read the span of all selections once, in long requests, and send each rank its share.
// Ranks that read for themselves beat that only if they need few requests, and leave out most of the span.
bool is_faster_than_collective(const Dataset& dataset, const Selection& selection, uint64_t processes,
                               bool is_local) {
  // What one more among many requests costs. A parallel file system's disks may have to seek for it.
  const double request_as_bytes = is_local ? 64 << 10 : 1 << 20;
  if (!dataset.filters.empty()) return true;
  if (!is_faster_directly(dataset, selection)) return false;
  const Access access = Access::of(selection);
  const bool is_chunked = !dataset.chunk.empty();
  const Coverage covered = coverage(access, dataset.whole(), dataset.chunk_shape());
  Runs runs = is_chunked ? runs_in_chunk(dataset, access, covered)
                         : element_runs(access, dataset.shape, dataset.element_bytes);
  const double span = is_chunked ? cell_runs(covered, dataset.whole(), source_order(dataset.shape.size()),
                                             dataset.chunk_bytes())
                                       .span()
                                 : runs.span();
  runs.join(kSourceGapBytes);
  const double requests = access.pieces * covered.cells * runs.count();
  return processes * requests * (runs.bytes + request_as_bytes) <= span;
}

bool is_span_worth_streaming(const Dataset& dataset, const Selection& selection, uint64_t ranks) {
  constexpr uint64_t kMostRanks =
      16;  // so that one which reads alone loses no more than a seek for each piece
  // Ranks that have divided the slowest axis have a span each.
  if (ranks < 2 || !dataset.chunk.empty() || 2 * selection.bounds().size[0] <= dataset.shape[0]) return false;
  const Access access = Access::of(selection);
  Runs runs = element_runs(access, dataset.shape, dataset.element_bytes);
  runs.join(kSourceGapBytes);
  return access.pieces == 1 && runs.count() > 1 &&
         std::min(ranks, kMostRanks) * runs.count() * (runs.bytes + kSieveBytes) >= runs.span();
}

uint64_t useful_tile_bytes(const Dataset& dataset, const Selection& selection) {
  const Access access = Access::of(selection);
  Runs runs = dataset.chunk.empty()
                  ? element_runs(access, dataset.shape, dataset.element_bytes)
                  : runs_in_chunk(dataset, access, coverage(access, dataset.whole(), dataset.chunk));
  runs.join(kSourceGapBytes);
  // Pieces that lie so close are all read through anyway.
  const double spacing =
      static_cast<double>(product(selection.bounds().size)) * dataset.element_bytes / access.pieces;
  const bool dense = access.pieces > 1 && 2 * spacing < kSourceGapBytes;
  return static_cast<uint64_t>(std::clamp(dense ? kSieveBytes : runs.bytes / 8, 128.0, 256.0 * 1024));
}

}  // namespace sds
