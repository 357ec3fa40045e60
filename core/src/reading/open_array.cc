#include "core/src/reading/open_array.h"

#include <utility>

#include "core/src/os/lock.h"
#include "core/src/os/threads.h"

namespace sds {

bool OpenArray::is_current(const FoundRoute& found) const {
  return has_looked_ && found.route == route_ && (!candidates_ || candidates_->complete);
}

Outlook OpenArray::outlook_by(const FoundRoute& found) const {
  // With no replica at stake, the first large read among small ones is not worth checking all of those for.
  const bool has_choice = candidates_ && candidates_->all.size() > 1;
  return {
      has_choice ? candidates_ : nullptr,
      candidates_ && candidates_->route != source->resources.no_route ? candidates_->absence : found.absence,
      !sampler_.may_skip() && are_small_reads_slow(),
      sampler_.may_skip() && source->resources.environment.sample,
      sampler_.has_met_other_sizes() || (has_choice && candidates_->has_replicas) ? sampler_.elements() : 0};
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

void OpenArray::follow_small_reads(const Read& read) {
  if (array.filters.empty() || read.served()) return;
  const bool slow = !Sampler::is_quick(read.seconds);
  int& in_a_row = source->resources.slow_small_reads;
  in_a_row = slow ? std::min(in_a_row + 1, 1000) : 0;
  // An interrupt may slow a read down too, but loading a chunk takes a nanosecond for each byte at the least.
  if (slow && !read.delivered() && read.seconds > 0.2e-9 * product(array.chunk) * array.element_bytes)
    ++slow_small_reads_;
}

bool OpenArray::may_have_leads(const FoundRoute& found) const {
  const bool always = source->resources.environment.routing == Environment::Routing::kAlways;
  return found.absence == Fallback::NO_REPLICA && array.storage &&
         (always || product(array.shape) * array.element_bytes >= kLeastBytes);
}

Outlook OpenArray::outlook(double time) {
  if (const Lock lock; const FoundRoute* found = source->current_route(time)) {
    if (is_current(*found)) return outlook_by(*found);
  }
  for (const CancellingBlocked blocked;;) {
    const FoundRoute found = source->route(time);
    if (const Lock lock; is_current(found)) return outlook_by(found);
    Resources& resources = source->resources;
    const bool worth_looking = found.route || may_read_directly(resources.environment, array);
    auto candidates = worth_looking ? Candidates::find(resources, found.route, array) : nullptr;
    if (!candidates || !candidates->has_replicas) {
      if (source->drop_borrowed_route()) continue;
      if (const auto leads = may_have_leads(found) ? resources.earlier_replicas.find(
                                                         resources.home, resources.pace, array, time)
                                                   : nullptr)
        candidates = Candidates::find(resources, leads, array);
    }
    if (candidates && candidates->has_replicas)
      resources.pipeline.cache().set_limit(candidates->route->tile_cache_bytes);
    const Lock lock;
    if (candidates && !candidates_)
      uncharged_bytes_ += sizeof(Candidates) + candidates->all.size() * sizeof(Replica);
    candidates_.swap(candidates);
    route_ = found.route;
    has_looked_ = true;
    return outlook_by(found);
  }
}

Choice OpenArray::choose(const Outlook& given, Request request, double time) {
  const bool always = source->resources.environment.routing == Environment::Routing::kAlways;
  request.small_reads_are_slow = given.small_reads_are_slow;
  Choice choice = sds::choose(given.candidates, request, always);
  if (!given.has_replicas()) {
    choice.outcome = request.objection != Fallback::SERVED ? request.objection : given.absence;
  } else if (choice.outcome != Fallback::SERVED && source->drop_borrowed_route()) {
    // The later steps of a run were checked only against the candidates that were given.
    if (const Outlook own = outlook(time); own.has_replicas() && request.steps == 1)
      choice = sds::choose(own.candidates, request, always);
  }
  if (choice.outcome == Fallback::ORIGINAL_IS_CHEAPER || choice.outcome == Fallback::OUTSIDE_REGION) {
    if (given.absence == Fallback::SOURCE_CHANGED) choice.outcome = Fallback::SOURCE_CHANGED;
    if (request.objection != Fallback::SERVED) choice.outcome = request.objection;
  }
  if (choice.outcome == Fallback::SERVED) {
    choice.outcome = source->check(request.descriptor);
    if (choice.outcome != Fallback::SERVED) choice.candidate = nullptr;
  }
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
  follow_small_reads(read);
  const bool has_replicas = read.choice.candidates && read.choice.candidates->has_replicas;
  const bool by_choice =
      !read.delivered() && (!has_replicas || read.choice.outcome == Fallback::ORIGINAL_IS_CHEAPER ||
                            read.choice.outcome == Fallback::SOURCE_CHANGED);
  sampler_.looked_at(read.selection->elements(), read.seconds, by_choice);
  const Observation observation{*read.selection,
                                read.seconds,
                                read.served(),
                                source->resources.environment.processes,
                                read.collective,
                                read.members,
                                follow_key(read),
                                read.steps_at_once,
                                read.choice.outcome == Fallback::ORIGINAL_IS_CHEAPER,
                                read.choice.is_direct()};
  return patterns.add(observation, process) + std::exchange(uncharged_bytes_, 0);
}

}  // namespace sds
