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

void ReadPath::trace_repeat(const std::shared_ptr<OpenArray>& array, double seconds) {
  const Lock lock;
  count(array.get(), {}, {.reason = array->last_reason()}, seconds);
  spool_.will_change(array);
  array->repeat_last(seconds);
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
    flush_due = full || spool_.is_flush_due(time, Sampler::is_quick(time - request.time));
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
