// The path of one intercepted call: identify, serve or forward, trace.
#include <cerrno>
#include <deque>
#include <utility>

#include "client/engine/dataset_read.h"
#include "client/engine/process.h"
#include "core/src/os/threads.h"

namespace sds {
namespace {

// Never destroyed: exit handlers and other threads may go on reading.
class Engine {
 public:
  static Engine* instance;

  int read(Hdf5& hdf5, const Call& call);
  void note_write(Hdf5& hdf5, Id dataset) {
    has_written_ = true;
    registry_.writes.note(hdf5, dataset);
  }
  void trace_afterwards(Hdf5& hdf5, const Call& call, double seconds);
  ReadPath& path() { return path_; }

 private:
  int read(Hdf5& hdf5, const Call& call, std::span<DatasetRead> reads);
  std::optional<int> read_unexamined(Hdf5& hdf5, const Call& call);
  void sample_array(const DatasetRead& read);
  void trace(DatasetRead& read, bool has_failed, double time);

  ReadPath path_{Environment::read()};
  Registry registry_{path_};
  std::atomic<bool> has_written_ = false;
  std::atomic<bool> has_skipped_ = false;  // so HDF5 may have read any dataset unseen
};

Engine* Engine::instance;

// A read of another size than usual may be the slow one that a candidate is for.
bool has_usual_size(const Hdf5& hdf5, Id space, uint64_t elements) {
  return elements == 0 || (hdf5.H5Iget_type(space) == h5::kSpaceId &&
                           static_cast<uint64_t>(hdf5.H5Sget_select_npoints(space)) == elements);
}

// Told without identifying it. For a read of all of it, that is a guess from its stored bytes: asking a
// virtual dataset for its shape may change that.
std::optional<uint64_t> elements_of_dataset(const Hdf5& hdf5, const Call& call, bool has_written) {
  if (const Id space = call.file_spaces[0]; space != h5::kWholeSpace) {
    if (hdf5.H5Iget_type(space) != h5::kSpaceId) return std::nullopt;
    return hdf5.H5Sget_simple_extent_npoints(space);
  }
  // Asking would flush its chunks, and its metadata may be read collectively.
  if (has_written || hdf5.H5Fget_mpi_atomicity != nullptr) return std::nullopt;
  const Quiet quiet(hdf5);
  const uint64_t bytes = hdf5.H5Dget_storage_size(call.datasets[0]);
  return bytes > 0 ? std::optional(bytes / sizeof(double)) : std::nullopt;
}

Arguments arguments_of(const Call& call, size_t i) {
  return {call.datasets[i],    call.memory_types[i], call.memory_spaces[i],
          call.file_spaces[i], call.transfer,        call.buffers[i]};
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
    if (!reads[i].part.is_delivered()) continue;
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

void Engine::trace(DatasetRead& read, bool has_failed, double time) {
  Part& part = read.part;
  if (!part.is_delivered() && read.handle && read.handle->mapped) read.handle->mapped->note_read_by_hdf5();
  if (has_failed) {
    // After a failure, any call into HDF5 would clear the error stack that the program is about to read.
    if (part.outcome.from == Outcome::From::kReplica) part.outcome.reason = Fallback::INVALID_CALL;
    std::tie(part.outcome.from, part.served_by, part.selection) =
        std::tuple(Outcome::From::kLibrary, nullptr, nullptr);
  } else if (read.is_skipped && Sampler::is_quick(part.seconds)) {
    return path_.trace_repeat(part, streak_key(read.hdf5->library, read.arguments.dataset), time);
  } else {
    read.understand_selection();
  }
  const bool has_path = read.handle && read.handle->path;
  if (path_.trace(read.request(), time, has_path ? *read.handle->path : std::string_view()))
    registry_.clear();
  if (!has_failed) sample_array(read);
}

void Engine::sample_array(const DatasetRead& read) {
  const uint64_t arrays = path_.sample_array(read.part, read.is_new, read.time);
  if (arrays == 0 || !path_.environment().accelerate) return;
  OpenSource& source = *read.part.array->source;
  const CancellingBlocked blocked;
  if (read.part.outcome.from != Outcome::From::kReplica && source.source.is_known())
    source.readahead.follow(*read.handle->storage_for_one_read(), source.source, arrays);
}

// Nothing if it has to be examined.
std::optional<int> Engine::read_unexamined(Hdf5& hdf5, const Call& call) {
  if (!path_.array_sampler.is_skipping() || !hdf5.supported() || call.queued) return std::nullopt;
  const int errno_before = errno;
  const std::optional<uint64_t> elements = elements_of_dataset(hdf5, call, has_written_);
  errno = errno_before;
  if (!elements || !path_.array_sampler.may_skip(*elements)) return std::nullopt;
  has_skipped_.store(true, std::memory_order_relaxed);
  const double began = now();
  const int status = call.forward(call, call.memory_spaces, call.file_spaces);
  if (status < 0) return path_.count_skipped(0, 0, 0), status;  // examining it would clear its errors
  const double seconds = now() - began;
  const int errno_after = errno;
  if (!path_.count_skipped(*elements, seconds, began))
    fault_of([&] { trace_afterwards(hdf5, call, seconds); });
  errno = errno_after;
  return status;
}

int Engine::read(Hdf5& hdf5, const Call& call, std::span<DatasetRead> reads) {
  const int errno_before = errno;
  const bool collective = hdf5.supported() && is_collective(hdf5, call.transfer);
  double time = now();
  for (size_t i = 0; DatasetRead & read : reads) {
    read.hdf5 = &hdf5;
    read.arguments = arguments_of(call, i);
    read.collective = collective;
    read.time = time;
    if (!hdf5.supported() || call.queued) {
      read.part.outcome.reason = call.queued ? Fallback::EVENT_SET : Fallback::OLD_HDF5;
    } else if (fault_of([&] { read.identify(registry_); })) {
      read.part.outcome.reason = Fallback::OUT_OF_RESOURCES;
    }
    time = read.time;
    ++i;
  }
  size_t served = 0;
  for (DatasetRead& read : reads) {
    Part& part = read.part;
    read.is_skipped =
        part.skippable_elements && has_usual_size(hdf5, read.arguments.file_space, *part.skippable_elements);
    if (!part.candidates) continue;
    // With one dataset twice, HDF5 fails or not depending on the chunks.
    const auto is_twin = [&](const DatasetRead& other) { return other.part.array == part.array; };
    if (read.is_skipped || std::count_if(reads.begin(), reads.end(), is_twin) > 1) {
      if (part.has_replicas())
        part.outcome.reason =
            read.is_skipped ? Fallback::ORIGINAL_IS_CHEAPER : Fallback::UNSUPPORTED_SELECTION;
      continue;
    }
    if (has_skipped_ && read.handle->mapped) read.handle->mapped->note_read_by_hdf5();
    read.try_serving(registry_);
    const double began = std::max(std::exchange(time, now()), read.time);
    if (part.is_delivered()) std::tie(part.seconds, served) = std::pair(time - began, served + 1);
  }

  errno = errno_before;
  int status = 0;
  double forwarded_seconds = 0;
  if (std::ranges::any_of(reads, &DatasetRead::has_raised)) {
    status = -1;
  } else if (served == 0 || collective || reads.size() > 1) {
    status = served == 0 ? call.forward(call, call.memory_spaces, call.file_spaces)
                         : forward_rest(hdf5, call, reads);
    forwarded_seconds = -std::exchange(time, now());
    forwarded_seconds += time;
  }
  const int errno_after = errno;
  for (DatasetRead& read : reads) {
    if (!read.part.is_delivered()) read.part.seconds = forwarded_seconds / (reads.size() - served);
    fault_of([&] { trace(read, status < 0, time); });
  }
  errno = errno_after;
  return status;
}

void Engine::trace_afterwards(Hdf5& hdf5, const Call& call, double seconds) {
  DatasetRead read;
  std::tie(read.hdf5, read.arguments, read.collective, read.is_skipped) =
      std::tuple(&hdf5, arguments_of(call, 0), false, false);
  read.time = now() - (read.part.seconds = seconds);
  read.identify(registry_);
  trace(read, false, now());
}

int Engine::read(Hdf5& hdf5, const Call& call) {
  if (call.count > 1) {
    std::vector<DatasetRead> several;
    if (fault_of([&] { several.resize(call.count); }))
      return call.forward(call, call.memory_spaces, call.file_spaces);
    return read(hdf5, call, several);
  }
  if (const std::optional<int> status = read_unexamined(hdf5, call)) return *status;
  path_.end_streak(streak_key(call.library, call.datasets[0]));
  DatasetRead single;
  return read(hdf5, call, {&single, 1});
}

int read_entry(const Call& call) {
  Hdf5* hdf5 = nullptr;
  if (fault_of([&] { hdf5 = &Hdf5::of(call.library); }) || Engine::instance == nullptr)
    return call.forward(call, call.memory_spaces, call.file_spaces);
  return Engine::instance->read(*hdf5, call);
}

void write_entry(void* library, size_t count, const Id* datasets) {
  const int errno_before = errno;
  fault_of([&] {
    Hdf5& hdf5 = Hdf5::of(library);
    for (size_t i = 0; i < count && Engine::instance != nullptr && hdf5.supported(); ++i)
      Engine::instance->note_write(hdf5, datasets[i]);
  });
  errno = errno_before;
}

bool selects_entry(void* library, Id space, uint64_t elements) {
  return has_usual_size(Hdf5::of(library), space, elements);  // a streak's library is known already
}

void slow_read_entry(const Call& call, double seconds) {
  const int errno_before = errno;
  fault_of([&] { Engine::instance->trace_afterwards(Hdf5::of(call.library), call, seconds); });
  errno = errno_before;
}

__attribute__((destructor)) void exit_entry() {
  if (Engine::instance != nullptr) Engine::instance->path().finish_at_exit();
}

}  // namespace

ReadPath* process_read_path() { return Engine::instance != nullptr ? &Engine::instance->path() : nullptr; }

extern "C" {
__attribute__((visibility("default"))) constinit EngineEntry sds_engine_entry = {
    read_entry, write_entry, exit_entry, nullptr, selects_entry, slow_read_entry};
}

__attribute__((constructor)) static void start_engine() {
  if (fault_of([] { Engine::instance = new Engine; })) return;  // then every call is passed on
  sds_engine_entry.streaks = Engine::instance->path().streaks.data();
  pthread_atfork(nullptr, nullptr, [] {  // the parent reports their reads
    for (Streak& streak : Engine::instance->path().streaks) streak.allowed = streak.reads = 0;
  });
}

}  // namespace sds
