#include "core/src/reading/read_path.h"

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
  std::shared_ptr<OpenSource>& known = sources_[key];
  if (!known || known->source != source) {
    known = std::make_shared<OpenSource>(resources_, source);
    charge(sizeof(OpenSource) + kMapEntryBytes + source.path.size());
  }
  return known;
}

std::shared_ptr<OpenArray> ReadPath::open(const std::shared_ptr<OpenSource>& source, const StoredArray& array,
                                          bool has_library) {
  auto opened = std::make_shared<OpenArray>(source, array, has_library);
  const Lock lock;
  charge(sizeof(OpenArray) + 3 * kMapEntryBytes + 2 * opened->encoded.size());
  for (const Member& member : array.members) charge(sizeof(Member) + member.name.size());
  return opened;
}

void ReadPath::count(const OpenArray* array, std::string_view path, const Outcome& outcome, double seconds) {
  spool_.count(outcome, seconds);
  if (outcome.from != Outcome::From::kLibrary || !RefusalTable::is_refusal(outcome.reason)) return;
  spool_.refusals().count(array != nullptr ? array->array.source.path : path,
                          array != nullptr ? array->array.name : std::string_view(), outcome.reason, seconds);
}

void ReadPath::trace_repeat(const Part& part, uint64_t key, double time) {
  std::shared_ptr<OpenArray> replaced = part.array;  // it is let go after the lock
  const Lock lock;
  const Outcome outcome{.reason = part.array->last_reason()};
  count(part.array.get(), {}, outcome, part.seconds);
  spool_.will_change(part.array);
  part.array->repeat_last(1, part.seconds);
  UntimedReads& next = untimed(key);
  count_untimed(next);
  next.array.swap(replaced);
  std::tie(next.key, next.forks, next.elements, next.tick, next.began, next.seconds_each) = std::tuple(
      key, fork_depth(), part.skippable_elements.value_or(0), UntimedReads::coarse_now(), time, part.seconds);
  next.allowed = RefusalTable::is_refusal(outcome.reason) ? 0 : part.array->sampler.untimed_allowance();
}

// It allocates nothing. After a fork, the parent reports them.
void ReadPath::count_untimed(UntimedReads& untimed) {
  untimed.allowed = 0;
  const uint64_t reads = untimed.reads.exchange(0);
  if (reads == 0 || untimed.forks != fork_depth()) return;
  spool_.count({.reason = untimed.array->last_reason()}, reads * untimed.seconds_each, reads);
  spool_.will_change(untimed.array, 0);
  untimed.array->repeat_last(reads, reads * untimed.seconds_each);
  untimed.array->sampler.check_pace(reads, now() - untimed.began);
}

void ReadPath::end_untimed(uint64_t key) {
  if (untimed(key).reads == 0) return;
  const Lock lock;
  count_untimed(untimed(key));
}

void ReadPath::finish_at_exit() noexcept {
  if (!spool_.lock_at_exit()) return;
  for (UntimedReads& each : untimed_) count_untimed(each);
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
      spool_.will_change(part.array);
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
    for (size_t i = 0; flush_due && i < untimed_.size(); ++i) count_untimed(untimed_[i]);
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
