#include "core/src/reading/open_array.h"

#include <utility>

#include "core/src/os/lock.h"

namespace sds {

bool OpenArray::is_current(const FoundRoute& found) const {
  return candidates_ ? candidates_->route == found.route && candidates_->complete : !found.route;
}

Outlook OpenArray::outlook_by(const FoundRoute& found) const {
  return {has_replicas_ ? candidates_ : nullptr, candidates_ ? candidates_->absence : found.absence,
          sampler_.may_skip() && source->resources.environment.log.empty(), sampler_.elements()};
}

Outlook OpenArray::outlook(double time) {
  if (const Lock lock; const FoundRoute* found = source->current_route(time)) {
    if (is_current(*found)) return outlook_by(*found);
  }
  for (;;) {
    const FoundRoute found = source->route(time);
    if (const Lock lock; is_current(found)) return outlook_by(found);
    auto candidates = found.route ? Candidates::find(source->resources, found.route, array) : nullptr;
    const bool has_replicas = candidates && candidates->has_replicas();
    if (!has_replicas && source->drop_borrowed_route()) continue;
    if (has_replicas) source->resources.pipeline.cache().set_limit(found.route->tile_cache_bytes);
    const Lock lock;
    if (candidates && !candidates_)
      uncharged_bytes_ += sizeof(Candidates) + candidates->all.size() * sizeof(Replica);
    candidates_.swap(candidates);
    has_replicas_ = has_replicas;
    return outlook_by(found);
  }
}

Choice OpenArray::choose(const Outlook& given, const Request& request, int descriptor, double time) {
  const bool always = source->resources.environment.routing == Environment::Routing::kAlways;
  Choice choice = sds::choose(given.candidates, request, always);
  if (choice.outcome != Fallback::SERVED && source->drop_borrowed_route()) {
    if (const Outlook own = outlook(time); own.candidates)
      choice = sds::choose(own.candidates, request, always);
  }
  if (choice.outcome == Fallback::SERVED && !source->source.is_behind(descriptor))
    choice.outcome = Fallback::SOURCE_CHANGED;
  return choice;
}

// A program that reads a column whole, and then some rows of a table of that length, has sifted them by it.
const KeyColumn* OpenArray::follow_key(const Read& read) {
  constexpr size_t kMaxNameBytes = 1024;
  KeyColumn& key = source->last_key;
  if (read.selection->kind() != Selection::Kind::kSlab) {
    const bool related = key.rows == array.shape[0] && (key.member.empty() || key.address == array.address);
    return related && !read.choice.search_failed ? &key : nullptr;
  }
  const Member* member = read.only_member;
  const bool column = member != nullptr ? member->name.size() < kMaxNameBytes : array.members.empty();
  if (column && array.shape.size() == 1 && read.selection->elements() == array.shape[0])
    key = {array.name, member != nullptr ? member->name : "", array.shape[0], array.address};
  return nullptr;
}

size_t OpenArray::observe(const Read& read, int process) {
  if (read.skipped) {
    sampler_.skipped();
    patterns.repeat_last(read.seconds);
    return 0;
  }
  const bool by_choice = !read.choice.candidates || read.choice.outcome == Fallback::ORIGINAL_IS_CHEAPER;
  sampler_.looked_at(read.selection->elements(), read.seconds, by_choice);
  const Observation observation{
      *read.selection, read.seconds, read.served(),   source->resources.environment.processes,
      read.collective, read.members, follow_key(read)};
  return patterns.add(observation, process) + std::exchange(uncharged_bytes_, 0);
}

}  // namespace sds
