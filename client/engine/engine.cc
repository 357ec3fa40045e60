// The path of one intercepted call: identify, choose, deliver or forward, trace.
#include <cerrno>
#include <deque>
#include <utility>

#include "client/engine/delivery.h"
#include "client/engine/registry.h"
#include "client/engine/virtual_dataset.h"
#include "client/engine/writes.h"
#include "core/src/os/clock.h"
#include "core/src/os/threads.h"

namespace sds {
namespace {

// One dataset's share of a call.
struct DatasetRead : Read {
  DatasetRead() {}  // "= default" would zero all of it under value-initialization

  Arguments arguments;
  Handle handle;
  Outlook outlook;
  std::optional<bool> understood;  // whether `file` is valid; unset until that is needed
  Dataspace file;
  MemberChoice taken;
};

// The caller's HDF5, for the length of one read.
class CallersLibrary final : public Library {
 public:
  CallersLibrary(const Hdf5& hdf5, const DatasetRead& read) : hdf5_(hdf5), read_(read) {}

  // No write to the dataset was seen, so flushing it writes nothing. It makes that certain even of calls
  // that the shim cannot see, and of a new dataset at the address of a deleted one.
  bool is_in_file() override {
    if (!read_.handle.writable || verdict_) return verdict_.value_or(true);
    const Array& array = read_.handle.array->array;
    const bool was_current = array.source.is_behind(read_.handle.descriptor);
    verdict_ = was_current && has_shape(hdf5_, read_.arguments.dataset, array) &&
               hdf5_.H5Dflush(read_.arguments.dataset) >= 0 &&
               array.source.is_behind(read_.handle.descriptor);
    return *verdict_;
  }
  bool has_found_a_change() const { return verdict_ == false; }

  std::optional<Array> describe_mapped(const std::string& path, const std::string& name) override {
    return describe_mapped_dataset(hdf5_, read_.arguments.dataset, path, name);
  }

 private:
  const Hdf5& hdf5_;
  const DatasetRead& read_;
  std::optional<bool> verdict_;
};

// Never destroyed: exit handlers and other threads may go on reading.
class Engine {
 public:
  static Engine* instance;

  int read(Hdf5& hdf5, const Call& call, std::span<DatasetRead> reads);
  void note_write(Hdf5& hdf5, Id dataset) { writes_.note(hdf5, dataset); }
  void before_exit() { path_.finish_at_exit(); }

 private:
  void identify(Hdf5& hdf5, DatasetRead& read, double& time, bool afresh = false);
  bool try_candidates(const Hdf5& hdf5, DatasetRead& read, double time);

  ReadPath path_{Environment::read()};
  Registry registry_{path_};
  Writes writes_;
};

Engine* Engine::instance;

// Runs `step`, and turns a lack of memory or descriptors into a reason to fall back.
template <class Step>
void attempt(Read& read, const Step& step) noexcept {
  try {
    step();
  } catch (const std::exception&) {
    if (!read.delivered()) read.choice.outcome = Fallback::OUT_OF_RESOURCES;
  }
}

bool understand_selection(const Hdf5& hdf5, DatasetRead& read) {
  if (read.understood) return *read.understood;
  read.understood = false;
  const Id space = read.arguments.file_space;
  const Array& array = read.handle.array->array;
  if (space == h5::kWholeSpace) {
    read.file.select_all(array.shape);
  } else if (hdf5.H5Iget_type(space) != h5::kSpaceId || !read.file.describe(hdf5, space)) {
    return false;
  }
  read.taken = MemberChoice(hdf5, array, read.arguments.memory_type);
  read.members = read.taken.share();
  read.only_member = read.taken.only();
  return *(read.understood = read.file.extent == array.shape);
}

// A read of another size may be the slow one that a candidate is for.
bool has_usual_size(const Hdf5& hdf5, const DatasetRead& read) {
  const Id space = read.arguments.file_space;
  return hdf5.H5Iget_type(space) == h5::kSpaceId &&
         static_cast<uint64_t>(hdf5.H5Sget_select_npoints(space)) == read.outlook.usual_elements;
}

bool is_collective(const Hdf5& hdf5, Id transfer) {
  if (hdf5.H5Pget_dxpl_mpio == nullptr || transfer == h5::kDefault) return false;
  const Quiet quiet(hdf5);
  int mode = 0;
  return hdf5.H5Pget_dxpl_mpio(transfer, &mode) >= 0 && mode == h5::kCollective;
}

// HDF5 gets the whole call, with nothing selected where SDS has delivered. In a collective read the other
// ranks count on this one, and in a read of several datasets HDF5 checks that they belong together.
int forward_rest(const Hdf5& hdf5, const Call& call, std::span<const DatasetRead> reads) {
  std::vector<Id> memory_spaces(call.memory_spaces, call.memory_spaces + call.count);
  std::vector<Id> file_spaces(call.file_spaces, call.file_spaces + call.count);
  std::deque<Owned> empty_spaces;
  for (size_t i = 0; i < reads.size(); ++i) {
    if (!reads[i].delivered()) continue;
    const Id space = empty_spaces.emplace_back(hdf5, hdf5.H5Dget_space(call.datasets[i]));
    if (hdf5.H5Sselect_none(space) >= 0) memory_spaces[i] = file_spaces[i] = space;
  }
  const int status = call.forward(call, memory_spaces.data(), file_spaces.data());
  if (status >= 0) return status;
  const Id errors = hdf5.H5Eget_current_stack();  // closing the spaces would clear them
  empty_spaces.clear();
  hdf5.H5Eset_current_stack(errors);
  return status;
}

// `time` moves on if this took long.
void Engine::identify(Hdf5& hdf5, DatasetRead& read, double& time, bool afresh) {
  if (afresh || !registry_.find(hdf5, read.arguments.dataset, read.handle)) {
    const CancellingBlocked blocked;
    read.handle = registry_.identify(hdf5, read.arguments.dataset, read.arguments.file_space);
    time = now();
  }
  if (read.handle.writable && writes_.has_written(hdf5.epoch(), read.handle.location))
    read.handle.refusal = Fallback::OPEN_FOR_WRITING;
  if (read.handle.refusal != Fallback::SERVED) {
    read.choice.outcome = read.handle.refusal;
    if (read.handle.path) read.path = *read.handle.path;
    return;
  }
  read.outlook = read.handle.array->outlook(time);
  read.skipped = read.outlook.may_skip;
  read.choice.outcome = read.outlook.absence;
}

// Returns SERVED if the chosen candidate has delivered.
Fallback deliver_choice(const Hdf5& hdf5, const DatasetRead& read) {
  const Array& array = read.handle.array->array;
  if (hdf5.H5Iget_type(read.arguments.dataset) != h5::kDatasetId)
    return Fallback::INVALID_CALL;  // it has been closed
  if (!has_filters(hdf5, array)) return Fallback::MISSING_FILTER;
  if (read.handle.mapped) {
    const Fallback outcome =
        read.handle.mapped->open(hdf5, read.arguments.dataset, array, read.file.selection);
    if (outcome != Fallback::SERVED) return outcome;
  } else if (read.arguments.file_space == h5::kWholeSpace &&
             !has_shape(hdf5, read.arguments.dataset, array)) {
    return Fallback::SOURCE_CHANGED;  // it has been refreshed, or its header was read again
  }
  return deliver(hdf5, read.arguments, array, read.file.selection, read.taken, read.choice);
}

// Outcomes are about replicas, so the reading of the original changes none. False if the file is writable,
// and is no longer the version that the handle knows.
bool Engine::try_candidates(const Hdf5& hdf5, DatasetRead& read, double time) {
  const auto decline = [&](Fallback reason) {
    if (read.outlook.has_replicas()) read.choice.outcome = reason;
    return true;
  };
  read.skipped = read.skipped && (read.outlook.usual_elements == 0 || has_usual_size(hdf5, read));
  if (read.skipped) return decline(Fallback::ORIGINAL_IS_CHEAPER);
  const CancellingBlocked blocked;
  const Quiet quiet(hdf5);
  if (!understand_selection(hdf5, read)) return decline(Fallback::UNSUPPORTED_SELECTION);
  const Array& array = read.handle.array->array;
  // A virtual dataset with no limit follows its sources whenever the program asks for its shape.
  if (array.is_virtual() && read.arguments.file_space == h5::kWholeSpace && array.max_shape != array.shape)
    return decline(Fallback::VIRTUAL_DATASET);
  if (read.handle.mapped && path_.environment().routing == Environment::Routing::kAuto &&
      read.handle.mapped->leave_opening_to_hdf5(array, read.file.selection))
    return decline(Fallback::ORIGINAL_IS_CHEAPER);
  CallersLibrary library(hdf5, read);
  Request request{read.file.selection, read.members, path_.environment().processes, read.collective,
                  read.handle.descriptor};
  request.library = &library;
  read.choice = read.handle.array->choose(read.outlook, request, time);
  if (read.choice.candidate == nullptr) return !library.has_found_a_change();
  Fallback outcome = Fallback::OUT_OF_RESOURCES;
  outcome_of([&] { outcome = deliver_choice(hdf5, read); });
  if (outcome != Fallback::SERVED) read.give_up(outcome);
  return true;
}

int Engine::read(Hdf5& hdf5, const Call& call, std::span<DatasetRead> reads) {
  const int errno_before = errno;
  const bool collective = hdf5.supported() && is_collective(hdf5, call.transfer);
  size_t served = 0;
  double time = now();
  for (size_t i = 0; i < reads.size(); ++i) {
    DatasetRead& read = reads[i];
    read.arguments = {call.datasets[i],    call.memory_types[i], call.memory_spaces[i],
                      call.file_spaces[i], call.transfer,        call.buffers[i]};
    read.collective = collective;
    if (!hdf5.supported() || call.queued) {
      read.choice.outcome = call.queued ? Fallback::EVENT_SET : Fallback::OLD_HDF5;
      continue;
    }
    attempt(read, [&] { identify(hdf5, read, time); });
  }
  for (DatasetRead& read : reads) {
    if (!read.outlook.candidates) continue;
    attempt(read, [&] {
      // HDF5 fails or not on such a call, depending on the chunks.
      const auto is_twin = [&](const DatasetRead& other) { return other.handle.array == read.handle.array; };
      if (std::count_if(reads.begin(), reads.end(), is_twin) > 1) {
        if (read.outlook.has_replicas()) read.choice.outcome = Fallback::UNSUPPORTED_SELECTION;
        return;
      }
      if (!try_candidates(hdf5, read, time)) {
        const DatasetRead before = std::exchange(read, {});
        std::tie(read.arguments, read.collective) = std::tie(before.arguments, before.collective);
        identify(hdf5, read, time, true);
        if (read.outlook.candidates) try_candidates(hdf5, read, time);
      }
      if (read.skipped) return;
      const double began = std::exchange(time, now());
      if (read.delivered()) read.seconds = time - began;
    });
    served += read.delivered();
  }

  errno = errno_before;
  int status = 0;
  double forwarded_seconds = 0;
  if (served == 0 || collective || reads.size() > 1) {
    status = served == 0 ? call.forward(call, call.memory_spaces, call.file_spaces)
                         : forward_rest(hdf5, call, reads);
    forwarded_seconds = -std::exchange(time, now());
    forwarded_seconds += time;
  }
  const int errno_after = errno;
  for (DatasetRead& read : reads) {
    attempt(read, [&] {
      if (!read.delivered()) read.seconds = forwarded_seconds / (reads.size() - served);
      if (!read.delivered() && read.handle.mapped) read.handle.mapped->note_read_by_hdf5();
      read.skipped = read.skipped && status >= 0 && Sampler::is_quick(read.seconds);
      // After a failure, any call into HDF5 would clear the error stack that the program is about to read.
      if (status < 0) {
        read.give_up(Fallback::INVALID_CALL);
      } else if (!read.skipped && read.handle.array && read.handle.refusal == Fallback::SERVED &&
                 understand_selection(hdf5, read)) {
        read.selection = &read.file.selection;
      }
      if (path_.trace(read.handle.array, read, time)) registry_.clear();
    });
  }
  errno = errno_after;
  return status;
}

int read_entry(const Call& call) {
  DatasetRead single;
  std::vector<DatasetRead> several;
  Hdf5* hdf5 = nullptr;
  try {
    if (call.count > 1) several.resize(call.count);
    hdf5 = &Hdf5::of(call.library);
  } catch (const std::exception&) {
  }
  if (hdf5 == nullptr || Engine::instance == nullptr)
    return call.forward(call, call.memory_spaces, call.file_spaces);
  return Engine::instance->read(*hdf5, call, call.count > 1 ? std::span(several) : std::span(&single, 1));
}

void write_entry(void* library, size_t count, const Id* datasets) {
  const int errno_before = errno;
  outcome_of([&] {
    Hdf5& hdf5 = Hdf5::of(library);
    for (size_t i = 0; i < count && Engine::instance != nullptr && hdf5.supported(); ++i)
      Engine::instance->note_write(hdf5, datasets[i]);
  });
  errno = errno_before;
}

__attribute__((constructor)) void start() {
  try {
    Engine::instance = new Engine;
  } catch (const std::exception&) {  // then every call is passed on
  }
}

__attribute__((destructor)) void exit_entry() {
  if (Engine::instance != nullptr) Engine::instance->before_exit();
}

}  // namespace

extern "C" __attribute__((visibility("default")))
const EngineEntry sds_engine_entry = {read_entry, write_entry, exit_entry};

}  // namespace sds
