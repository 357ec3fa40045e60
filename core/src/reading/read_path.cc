#include "core/src/reading/read_path.h"

#include "core/src/os/lock.h"
#include "core/src/os/threads.h"
#include "core/src/reading/log.h"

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

std::shared_ptr<OpenArray> ReadPath::open(const std::shared_ptr<OpenSource>& source, const Array& array) {
  auto opened = std::make_shared<OpenArray>(source, array);
  const Lock lock;
  charge(sizeof(OpenArray) + 3 * kMapEntryBytes + 2 * opened->encoded.size());
  for (const Member& member : array.members) charge(sizeof(Member) + member.name.size());
  return opened;
}

bool ReadPath::trace(const std::shared_ptr<OpenArray>& array, const Read& read, double time) {
  bool full = false;
  bool flush_due = false;
  bool sweep_due = false;
  {
    const Lock lock;
    resources_.pace.note_read(time);
    spool_.count(read.choice.outcome, read.seconds, read.choice.is_direct());
    if (RefusalTable::is_refusal(read.choice.outcome) && !read.delivered()) {
      spool_.refusals().count(array ? array->array.source.path : read.path,
                              array ? array->array.name : std::string_view(), read.choice.outcome,
                              read.seconds);
    }
    remember(read.choice, read.seconds);
    if (read.skipped || (read.selection != nullptr && read.selection->elements() > 0)) {
      spool_.will_change(array);
      charge(array->observe(read, spool_.process()));
    }
    full = bytes_ > kMaxTracingBytes;
    if (full) {
      sources_.clear();
      bytes_ = 0;
    }
    flush_due = full || spool_.is_flush_due(time, Sampler::is_quick(read.seconds));
    sweep_due = last_sweep_ > 0 && resources_.pace.is_look_due(last_sweep_, time);
    if (sweep_due || last_sweep_ == 0) last_sweep_ = time;
  }
  if (!flush_due && !sweep_due && environment().log.empty()) return false;
  const CancellingBlocked blocked;
  if (!environment().log.empty()) log_read(environment().log, array ? &array->array : nullptr, read);
  if (flush_due) spool_.flush(Spool::Occasion::kRead);
  if (sweep_due) let_dropped_replicas_go();
  return full;
}

void ReadPath::trace(const Dataset* table, const Pattern& pattern, Fallback outcome) {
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
