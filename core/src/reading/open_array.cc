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
  if (!sampler.may_skip(time) || !source->resources.environment.sample) return;
  // With no replica at stake, the first large read among small ones is not worth checking all of those for.
  const bool may_matter = part.candidates && (part.has_replicas() || sampler.has_met_other_sizes());
  part.skippable_elements = may_matter ? sampler.elements() : 0;
}

bool OpenArray::may_have_earlier_replicas(const FoundRoute& found) const {
  const bool always = source->resources.environment.routing == Environment::Routing::kAlways;
  return found.absence == Fallback::NO_REPLICA && !array.needs_library &&
         (always || product(array.shape) * array.element_bytes >= kLeastBytes);
}

void OpenArray::prepare(Part& part, double time) {
  const FoundRoute refused{nullptr, refusal.value_or(Fallback::NO_REPLICA)};
  if (const Lock lock; const FoundRoute* found = refusal ? &refused : source->current_route(time)) {
    if (is_current(*found)) return prepare_by(*found, part, time);
  }
  for (const CancellingBlocked blocked;;) {
    const FoundRoute found = refusal ? refused : source->route(time);
    if (const Lock lock; is_current(found)) return prepare_by(found, part, time);
    Resources& resources = source->resources;
    const bool may_have_any = found.route || is_worth_reading(resources.environment, array, has_library_);
    auto candidates = may_have_any ? Candidates::find(resources, found.route, array, has_library_) : nullptr;
    if (!candidates || !candidates->has_replicas) {
      if (!refusal && source->drop_borrowed_route()) continue;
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
  if (part.outcome.from != Outcome::From::kReplica)
    small_reads.follow(part.selection->bounds(), part.seconds, !part.is_delivered());
  sampler.observed(part.selection->elements(), request.time, part.seconds, !part.is_delivered());
  last_reason_ = part.outcome.reason;
  if (!is_traced()) return std::exchange(uncharged_bytes_, 0);
  const Observation observation{*part.selection,
                                part.seconds,
                                part.outcome,
                                source->resources.environment.processes,
                                source->resources.environment.ranks_per_core,
                                request.collective,
                                request.members,
                                follow_key(request, part),
                                request.parts.size() > 1 ? request.parts.size() : 0};
  return patterns.add(observation, process) + std::exchange(uncharged_bytes_, 0);
}

}  // namespace sds
