#include "core/src/reading/open_array.h"

#include <utility>

#include "core/src/os/lock.h"
#include "core/src/os/threads.h"

namespace sds {

bool OpenArray::is_current(const FoundRoute& found) const {
  return route_ && *route_ == found.route && (!candidates_ || candidates_->complete);
}

void OpenArray::prepare_by(const FoundRoute& found, Part& part, double time) const {
  part.candidates = candidates_ && candidates_->all.size() > 1 ? candidates_ : nullptr;
  part.outcome.reason =
      candidates_ && candidates_->route != source->resources.no_route ? candidates_->absence : found.absence;
  if (!sampler.may_skip(time) || !source->resources.environment.sample) {
    part.small_reads_are_slow = are_small_reads_slow();
    return;
  }
  // With no replica at stake, the first large read among small ones is not worth checking all of those for.
  const bool may_matter = part.candidates && (part.has_replicas() || sampler.has_met_other_sizes());
  part.skippable_elements = may_matter ? sampler.elements() : 0;
}

// HDF5's cache does not help if it has had to load more chunks than it can hold or than there are, as when a
// file is opened anew for each read. Nor does it for a program that takes a little from one array after
// another.
bool OpenArray::are_small_reads_slow() const {
  constexpr int kConvincingReads = 3;
  if (array.filters.empty()) return false;
  if (source->resources.slow_small_reads >= kConvincingReads && slow_small_reads_ == 0) return true;
  double chunks = 1;
  for (size_t a = 0; a < array.chunk.size(); ++a) chunks *= ceil_div(array.shape[a], array.chunk[a]);
  const uint64_t cached = array.chunk_cache_bytes / product(array.chunk) / array.element_bytes;
  return slow_small_reads_ > 1 + std::min<double>(chunks, cached);
}

void OpenArray::follow_small_reads(const Part& part) {
  if (array.filters.empty() || part.outcome.from == Outcome::From::kReplica) return;
  const bool slow = !Sampler::is_quick(part.seconds);
  int& in_a_row = source->resources.slow_small_reads;
  in_a_row = slow ? std::min(in_a_row + 1, 1000) : 0;
  // An interrupt may slow a read down too, but loading a chunk takes a nanosecond for each byte at the least.
  if (slow && !part.is_delivered() && part.seconds > 0.2e-9 * product(array.chunk) * array.element_bytes)
    ++slow_small_reads_;
}

bool OpenArray::may_have_earlier_replicas(const FoundRoute& found) const {
  const bool always = source->resources.environment.routing == Environment::Routing::kAlways;
  return found.absence == Fallback::NO_REPLICA && !array.needs_library &&
         (always || product(array.shape) * array.element_bytes >= kLeastBytes);
}

void OpenArray::prepare(Part& part, double time) {
  if (const Lock lock; const FoundRoute* found = source->current_route(time)) {
    if (is_current(*found)) return prepare_by(*found, part, time);
  }
  for (const CancellingBlocked blocked;;) {
    const FoundRoute found = source->route(time);
    if (const Lock lock; is_current(found)) return prepare_by(found, part, time);
    Resources& resources = source->resources;
    const bool may_have_any = found.route || is_worth_reading(resources.environment, array, has_library_);
    auto candidates = may_have_any ? Candidates::find(resources, found.route, array, has_library_) : nullptr;
    if (!candidates || !candidates->has_replicas) {
      if (source->drop_borrowed_route()) continue;
      if (const auto earlier =
              may_have_earlier_replicas(found)
                  ? resources.earlier_replicas.find(resources.home, resources.pace, array, time)
                  : nullptr)
        candidates = Candidates::find(resources, earlier, array, has_library_);
    }
    if (candidates && candidates->has_replicas)
      resources.pipeline.cache().set_limit(candidates->route->tile_cache_bytes);
    const Lock lock;
    if (candidates && !candidates_)
      uncharged_bytes_ += sizeof(Candidates) + candidates->all.size() * sizeof(Replica);
    candidates_.swap(candidates);
    route_ = found.route;
    return prepare_by(found, part, time);
  }
}

// A program that reads a column whole, and then some rows of a table of that length, has sifted them by it.
const KeyColumn* OpenArray::follow_key(const Request& request, const Part& part) {
  constexpr size_t kMaxNameBytes = 1024;
  KeyColumn& key = source->last_key;
  if (part.selection->kind() != Selection::Kind::kSlab) {
    const bool related = key.rows == array.shape[0] && (key.member.empty() || key.address == array.address);
    return related && !part.search_failed ? &key : nullptr;
  }
  const Member* member = request.only_member;
  const bool column = member != nullptr ? member->name.size() < kMaxNameBytes : array.members.empty();
  if (column && array.shape.size() == 1 && part.selection->elements() == array.shape[0])
    key = {array.name, member != nullptr ? member->name : "", array.shape[0], array.address};
  return nullptr;
}

size_t OpenArray::observe(const Request& request, const Part& part, int process) {
  follow_small_reads(part);
  sampler.observed(part.selection->elements(), request.time, part.seconds, !part.is_delivered());
  last_reason_ = part.outcome.reason;
  if (!is_traced()) return std::exchange(uncharged_bytes_, 0);
  const Observation observation{*part.selection,
                                part.seconds,
                                part.outcome,
                                source->resources.environment.processes,
                                request.collective,
                                request.members,
                                follow_key(request, part),
                                request.parts.size() > 1 ? request.parts.size() : 0};
  return patterns.add(observation, process) + std::exchange(uncharged_bytes_, 0);
}

}  // namespace sds
