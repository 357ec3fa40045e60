#include "core/src/reading/read_path.h"

#include <utility>

#include "core/src/os/lock.h"
#include "core/src/os/threads.h"
#include "core/src/reading/log.h"
#include "core/src/reading/serving.h"

namespace sds {

constexpr size_t kMaxTracingBytes = 5 << 20;  // with buffers and malloc's slack, tracing stays under 8 MiB
constexpr size_t kMapEntryBytes = 96;

std::shared_ptr<OpenSource> ReadPath::open(const Source& source) {
  const uint64_t key = source.key();
  const Lock lock;
  std::shared_ptr<OpenSource> unshared;
  std::shared_ptr<OpenSource>& known = source.is_known() ? sources_[key] : unshared;
  if (!known || known->source != source) {
    known = std::make_shared<OpenSource>(resources_, source);
    charge(sizeof(OpenSource) + kMapEntryBytes + source.path.size());
  }
  return known;
}

std::shared_ptr<OpenArray> ReadPath::open(const std::shared_ptr<OpenSource>& source, const StoredArray& array,
                                          bool has_library, Obstacle refusal) {
  auto opened = std::make_shared<OpenArray>(source, array, has_library, refusal);
  const Lock lock;
  charge(sizeof(OpenArray) + 3 * kMapEntryBytes + 2 * opened->encoded.size());
  for (const Member& member : array.members) charge(sizeof(Member) + member.name.size());
  return opened;
}

void ReadPath::count(const OpenArray* array, std::string_view path, const Outcome& outcome, double seconds) {
  spool_.count(outcome, seconds);
  const bool is_refused = outcome.from == Outcome::From::kLibrary && RefusalTable::is_refusal(outcome.reason);
  if (!is_refused && outcome.reason != Fallback::NO_VALIDATOR && outcome.reason != Fallback::SHARED_HOME)
    return;
  if (array != nullptr && array->refusal == Fallback::SHARED_HOME)
    array = nullptr;  // not even its name goes there
  spool_.refusals().count(array != nullptr ? array->array.source.path : path,
                          array != nullptr ? array->array.name : std::string_view(), outcome.reason, seconds);
}

void ReadPath::trace_repeat(const Part& part, uint64_t key, double time) {
  std::shared_ptr<OpenArray> replaced;  // it is let go after the lock
  const Lock lock;
  const Outcome outcome{.reason = part.array->last_reason()};
  count(part.array.get(), {}, outcome, part.seconds);
  if (part.array->is_traced()) spool_.will_change(part.array);
  part.array->repeat_last(1, part.seconds);
  count_streak(key % kStreaks);
  replaced = std::exchange(streak_starts_[key % kStreaks], {part.array, time, part.seconds}).array;
  Streak& next = streaks[key % kStreaks];
  std::tie(next.key, next.elements, next.tick) =
      std::tuple(key, part.skippable_elements.value_or(0), Streak::coarse_now());
  next.allowed = RefusalTable::is_refusal(outcome.reason) ? 0 : part.array->sampler.untimed_allowance();
}

// It allocates nothing.
void ReadPath::count_streak(size_t place) {
  streaks[place].allowed = 0;
  const uint64_t reads = streaks[place].reads.exchange(0);
  if (reads == 0) return;
  const auto& [array, began, seconds_each] = streak_starts_[place];
  spool_.count({.reason = array->last_reason()}, reads * seconds_each, reads);
  if (array->is_traced()) spool_.will_change(array, 0);
  array->repeat_last(reads, reads * seconds_each);
  array->sampler.check_pace(reads, now() - began);
}

void ReadPath::end_streak(uint64_t key) {
  if (streaks[key % kStreaks].reads == 0) return;
  const Lock lock;
  count_streak(key % kStreaks);
}

void ReadPath::finish_at_exit() noexcept {
  if (!spool_.lock_at_exit()) return;
  for (size_t place = 0; place < kStreaks; ++place) count_streak(place);
  shared_state_mutex().unlock();
  spool_.flush(Spool::Occasion::kExit);
}

bool ReadPath::trace(const Request& request, double time, std::string_view path) {
  bool full = false;
  bool flush_due = false;
  bool sweep_due = false;
  for (const Part& part : request.parts) {
    const Lock lock;
    count(part.array.get(), path, part.outcome, part.seconds);
    remember(part);
    if (part.array && part.selection != nullptr && part.selection->elements() > 0) {
      for (size_t place = 0; place < kStreaks; ++place) {  // they repeat the pattern before this one
        if (streak_starts_[place].array == part.array) count_streak(place);
      }
      if (part.array->is_traced()) spool_.will_change(part.array);
      charge(part.array->observe(request, part, spool_.process()));
    }
    if (&part != &request.parts.back()) continue;
    resources_.pace.note_read(time);
    full = bytes_ > kMaxTracingBytes;
    if (full) {
      sources_.clear();
      bytes_ = 0;
    }
    flush_due =
        full || spool_.is_flush_due(time, Sampler::is_quick(time - request.time), part.is_delivered());
    for (size_t place = 0; flush_due && place < kStreaks; ++place) count_streak(place);
    sweep_due = last_sweep_ > 0 && resources_.pace.is_check_due(last_sweep_, time);
    if (sweep_due || last_sweep_ == 0) last_sweep_ = time;
  }
  if (!flush_due && !sweep_due && environment().log.empty()) return false;
  const CancellingBlocked blocked;
  for (const Part& part : environment().log.empty() ? std::span<Part>() : request.parts)
    log_read(environment().log, part);
  if (flush_due) spool_.flush(Spool::Occasion::kRead);
  if (sweep_due) let_dropped_replicas_go();
  return full;
}

void ReadPath::trace(const Dataset* table, const Pattern& pattern, const Outcome& outcome) {
  const auto traced = table != nullptr ? std::make_shared<TracedDataset>(*table) : nullptr;
  const Lock lock;
  spool_.count(outcome, pattern.seconds);
  if (!traced) return;
  spool_.will_change(traced);
  traced->patterns.set(pattern);
}

void ReadPath::let_dropped_replicas_go() {
  const std::shared_ptr<OpenFiles>& files = resources_.pipeline.files();
  if (!files->empty()) resources_.home.run([files] { files->close_deleted(); });
}

}  // namespace sds
