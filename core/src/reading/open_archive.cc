#include "core/src/reading/open_archive.h"

#include "core/src/os/clock.h"
#include "core/src/os/descriptors.h"
#include "core/src/os/lock.h"
#include "core/src/os/many_files.h"
#include "core/src/os/mounts.h"

namespace sds {

struct OpenArchive::PartRead : Read {
  // Whether each merged replica has this part right behind the one before.
  bool continues(const PartRead& before, bool along_first_axis) const;
  // Makes the choice, and reads by it unless several steps are asked of a candidate that has only one.
  void attempt(const std::string& path, uint64_t steps, uint64_t rows, double time);

  const StepPart* part = nullptr;
  std::shared_ptr<OpenArray> array;  // null if only the caller can read it
  Outlook outlook;
};

bool OpenArchive::PartRead::continues(const PartRead& before, bool along_first_axis) const {
  if (!outlook.has_replicas() || !before.outlook.has_replicas()) return false;
  const Candidates& mine = *outlook.candidates;
  const Candidates& theirs = *before.outlook.candidates;
  if (mine.all.size() != theirs.all.size() || !mine.array.undefined.empty()) return false;
  const Range& rows = selection->typical_piece()[0];
  const Range& earlier = before.selection->typical_piece()[0];
  for (size_t i = 0; i < mine.all.size(); ++i) {
    if (mine.all[i]->replica != theirs.all[i]->replica) return false;
    if (!mine.all[i]->replica) continue;
    const auto place = mine.all[i]->place_in_series();
    const auto last = theirs.all[i]->place_in_series();
    if (!place || !last) return false;
    const bool follows = place->new_axis
                             ? place->first == last->first + 1 && selection == before.selection
                             : along_first_axis && rows.stride == 1 && earlier.stride == 1 &&
                                   place->first + rows.start == last->first + earlier.start + earlier.length;
    if (!follows) return false;
  }
  return true;
}

void OpenArchive::PartRead::attempt(const std::string& path, uint64_t steps, uint64_t rows, double time) {
  const Fallback outcome = outcome_of(
      [&] {
        const File file = File::open(path);
        const uint64_t processes = array->source->resources.environment.processes;
        choice = array->choose(
            outlook, {*selection, {}, processes, false, file.descriptor(), false, steps, rows}, time);
        if (!delivered()) return;
        const Target whole = Target::whole(array->array.element_bytes);
        const Fallback result = steps == 1 || choice.candidate->place_in_series()
                                    ? choice.read(*selection, {&whole, 1}, part->to)
                                    : Fallback::ORIGINAL_IS_CHEAPER;
        choice.fetch = nullptr;  // it refers to the descriptor
        if (result != Fallback::SERVED) give_up(result);
      },
      Fallback::SOURCE_CHANGED);
  if (outcome != Fallback::SERVED) choice = {.outcome = outcome};
}

OpenArchive::OpenArchive(ReadPath& path, uint64_t number, bool new_axis, std::vector<std::string> variables,
                         std::vector<std::string> paths)
    : path_(path),
      number_(number),
      new_axis_(new_axis),
      variables_(std::move(variables)),
      paths_(std::move(paths)) {
  if (variables_.size() != paths_.size()) throw Damaged("its steps and files differ in number");
}

std::shared_ptr<OpenArray> OpenArchive::open(size_t step) {
  if (const Lock lock; opened_.contains(step)) return opened_[step];
  std::optional<Array> array = decode_stored_variable(variables_[step]);
  if (!array) return nullptr;
  array->archive = number_;
  array->archive_position = step;
  array->continues_first_axis = !new_axis_;
  const std::shared_ptr<OpenArray> opened = path_.open(path_.open(array->source), *array);
  const Lock lock;
  return opened_.try_emplace(step, opened).first->second;
}

void OpenArchive::look_up(PartRead& read, uint64_t element_bytes, double time) {
  read.array = open(read.part->step);
  if (!read.array) return;
  const Array& array = read.array->array;
  read.selection = read.part->selection.get();
  if (array.element_bytes != element_bytes || array.shape.size() != read.selection->bounds().size.size() ||
      !array.whole().contains(read.selection->bounds()))
    throw std::invalid_argument("the selection does not fit a step");
  read.outlook = read.array->outlook(time);
  read.choice.outcome = read.outlook.absence;
}

void OpenArchive::leave_locked_to_caller(std::span<PartRead> reads, int held) {
  const std::shared_ptr<OpenArray>& first = reads[0].array;
  if (reads.size() == 1 && (!first || shows_no_posix_lock(held, first->array.source.inode))) return;
  const Descriptors descriptors;
  for (PartRead& read : reads) {
    if (!read.outlook.candidates || !descriptors.has_posix_lock(read.array->array.source.inode)) continue;
    read.outlook.candidates = nullptr;
    read.choice.outcome = Fallback::FILE_LOCKED;
  }
}

// False if the steps have to be read one by one.
bool OpenArchive::read_run(std::span<PartRead> run, double time) const {
  const double began = now();
  uint64_t rows = 0;
  for (const PartRead& read : run) rows += read.selection->bounds().size[0];
  PartRead& first = run.front();
  first.attempt(paths_[first.part->step], run.size(), rows, time);
  if (!first.delivered()) return false;
  for (PartRead& read : run.subspan(1)) {
    read.choice.outcome = Fallback::SERVED;
    read.choice.candidate = first.choice.candidate;
    read.choice.candidates = first.choice.candidates;
  }
  for (PartRead& read : run) read.seconds = (now() - began) / run.size();
  return true;
}

void OpenArchive::read_alone(PartRead& read, double time) const {
  if (read.outlook.candidates) read.attempt(paths_[read.part->step], 1, 0, time);
}

void OpenArchive::trace(std::span<PartRead> reads) {
  bool full = false;
  const double time = now();
  for (PartRead& read : reads) {
    read.steps_at_once = reads.size() > 1 ? reads.size() : 0;
    full = path_.trace(read.array, read, time) || full;
  }
  std::unordered_map<size_t, std::shared_ptr<OpenArray>> dropped;
  if (const Lock lock; full) dropped.swap(opened_);
}

void OpenArchive::read(std::span<const StepPart> parts, uint64_t element_bytes, int held,
                       const ReadByCaller& read_by_caller) {
  const double time = now();
  std::vector<PartRead> reads(parts.size());
  for (size_t i = 0; i < parts.size(); ++i) reads[i].part = &parts[i];
  look_up(reads[0], element_bytes, time);  // first, so that the others can borrow its route
  for_each_file(parts.size() - 1, [&](size_t i) { look_up(reads[i + 1], element_bytes, time); });
  leave_locked_to_caller(reads, held);

  // A step that is read alone is checked through its descriptor, and one in a run by its path.
  std::vector<std::string> in_runs;
  std::vector<bool> continues(parts.size());
  for (size_t i = 1; i < parts.size(); ++i) {
    continues[i] = reads[i].continues(reads[i - 1], !new_axis_);
    if (continues[i]) in_runs.push_back(paths_[parts[i].step]);
  }
  const std::vector<struct stat> statuses = statuses_of(in_runs);
  for (size_t i = 1, checked = 0; i < parts.size(); ++i) {
    if (!continues[i]) continue;
    const struct stat& status = statuses[checked++];
    continues[i] = reads[i].array->array.source.has_status(status) && !is_only_in_memory(status.st_dev);
  }

  std::vector<PartRead*> alone;
  for (size_t first = 0, last = 1; first < parts.size(); first = last++) {
    while (last < parts.size() && continues[last]) ++last;
    const std::span<PartRead> run = std::span(reads).subspan(first, last - first);
    if (run.size() > 1 && read_run(run, time)) continue;
    for (PartRead& read : run) alone.push_back(&read);
  }
  const double began = now();
  for_each_file(alone.size(), [&](size_t i) { read_alone(*alone[i], time); });
  const double each = (now() - began) / std::max<size_t>(1, alone.size());
  for (PartRead* read : alone) {
    const double before = now();
    if (!read->delivered()) read_by_caller(read - reads.data());
    read->seconds = each + now() - before;
  }
  trace(reads);
}

}  // namespace sds
