// The path of one intercepted call: identify, choose, deliver or forward, trace.
#include <unistd.h>

#include <cerrno>
#include <deque>
#include <utility>

#include "client/engine/delivery.h"
#include "client/engine/log.h"
#include "client/engine/registry.h"
#include "core/src/clock.h"
#include "core/src/replica_reader.h"

namespace sds {
namespace {

// One dataset's share of a call.
struct Read {
  Read() {}  // "= default" would zero all of it under value-initialization

  Request request;
  Handle handle;
  Choice choice;
  bool has_replicas = false;
  bool routed = false;   // the router was asked
  bool skipped = false;  // as the sampler allows
  uint64_t usual_elements = 0;
  std::optional<bool> understood;  // whether `file` is valid; unset until that is needed
  Dataspace file;
  MemberChoice members;
  size_t rows_fetched = 0;  // from a sorted replica
  double seconds = 0;

  bool served() const { return choice.outcome == Fallback::SERVED; }
};

// Never destroyed: exit handlers and other threads may go on reading.
class Engine {
 public:
  static Engine* instance;

  Engine() : environment_(Environment::read()), registry_(mutex_, environment_.home), spool_(environment_) {
    pthread_atfork([] { instance->mutex_.lock(); }, [] { instance->mutex_.unlock(); },
                   [] {
                     instance->spool_.restart();
                     instance->mutex_.unlock();
                   });
  }

  int read(Hdf5& hdf5, const Call& call, std::span<Read> reads);
  void before_exit();

 private:
  bool has_replicas(Hdf5& hdf5, Read& read, double& time);
  bool follow_route(KnownDataset& known);
  void try_replicas(const Hdf5& hdf5, Read& read, bool collective);
  Fallback fetch(Read& read, const Selection& part, std::span<const Target> targets, std::byte* to) noexcept;
  void record(Read& read, bool collective, double time);

  Mutex mutex_;
  const Environment environment_;
  Registry registry_;
  Spool spool_;
  ReplicaReader reader_;
  RowFinder row_finder_;
  SeriesTable series_;
  double next_sweep_ = 0;
};

Engine* Engine::instance;

// Runs `step`, and turns a lack of memory or descriptors into a reason to fall back.
template <class Step>
void attempt(Read& read, const Step& step) noexcept {
  try {
    step();
  } catch (const std::exception&) {
    if (!read.served()) read.choice.outcome = Fallback::OUT_OF_RESOURCES;
  }
}

bool understand_selection(const Hdf5& hdf5, Read& read) {
  if (read.understood) return *read.understood;
  read.understood = false;
  const Id space = read.request.file_space;
  const Dims& shape = read.handle.known->dataset.shape;
  if (space == h5::kWholeSpace) {
    read.file.select_all(shape);
  } else if (hdf5.H5Iget_type(space) != h5::kSpaceId || !read.file.describe(hdf5, space)) {
    return false;
  }
  read.members = MemberChoice(hdf5, read.handle.known->dataset, read.request.memory_type);
  return *(read.understood = read.file.extent == shape);
}

// A read of another size may be the slow one that the replica is for.
bool has_usual_size(const Hdf5& hdf5, const Read& read) {
  const Id space = read.request.file_space;
  return hdf5.H5Iget_type(space) == h5::kSpaceId &&
         static_cast<uint64_t>(hdf5.H5Sget_select_npoints(space)) == read.usual_elements;
}

// Without the filter, HDF5 would fail, and so must the read.
bool has_filters(const Hdf5& hdf5, const KnownDataset& known) {
  const Dims& filters = known.dataset.filters;
  return std::all_of(filters.begin(), filters.end(),
                     [&](uint64_t f) { return hdf5.H5Zfilter_avail(static_cast<int>(f)) > 0; });
}

bool source_unchanged(const Handle& handle) {
  struct stat status {};
  return fstat(handle.descriptor, &status) == 0 && handle.known->dataset.source.unchanged(status);
}

bool is_collective(const Hdf5& hdf5, Id transfer) {
  if (hdf5.H5Pget_dxpl_mpio == nullptr || transfer == h5::kDefault) return false;
  const Quiet quiet(hdf5);
  int mode = 0;
  return hdf5.H5Pget_dxpl_mpio(transfer, &mode) >= 0 && mode == h5::kCollective;
}

// HDF5 gets the whole call, with nothing selected where a replica has served. In a collective read the other
// ranks count on this one, and in a read of several datasets HDF5 checks that they belong together.
int forward_rest(const Hdf5& hdf5, const Call& call, std::span<const Read> reads) {
  std::vector<Id> memory_spaces(call.memory_spaces, call.memory_spaces + call.count);
  std::vector<Id> file_spaces(call.file_spaces, call.file_spaces + call.count);
  std::deque<Owned> empty_spaces;
  for (size_t i = 0; i < reads.size(); ++i) {
    if (!reads[i].served()) continue;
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
bool Engine::has_replicas(Hdf5& hdf5, Read& read, double& time) {
  std::optional<Lock> lock(std::in_place, mutex_);
  if (const Handle* handle = registry_.find(hdf5, read.request.dataset)) {
    read.handle = *handle;
  } else {
    lock.reset();
    read.handle = registry_.identify(hdf5, read.request.dataset);
    lock.emplace(mutex_);
    time = now();
  }
  if (read.handle.known && environment_.log.empty()) {
    read.skipped = read.handle.known->sampler.may_skip();
    read.usual_elements = read.handle.known->sampler.elements();
  }
  const bool off = environment_.routing == Environment::Routing::kNever;
  if (read.handle.refusal != Fallback::SERVED || off) {
    read.choice.outcome =
        read.handle.refusal != Fallback::SERVED ? read.handle.refusal : Fallback::ROUTING_OFF;
    return false;
  }
  KnownDataset& known = *read.handle.known;
  RouteFile& file = known.source->route_file;
  if (!file.was_looked_for()) file.borrow(series_.route_of_sibling(known.source->source), time);
  file.refresh(time);
  const bool found = follow_route(known) || (file.give_back() && follow_route(known));
  read.choice.outcome = file.route() ? known.router.absence() : file.absence();
  return found;
}

bool Engine::follow_route(KnownDataset& known) {
  const auto& route = known.source->route_file.route();
  const size_t before = known.router.replica_count();
  if (!known.router.follow(route, known.dataset, environment_.home, series_)) return false;
  if (known.router.replica_count() != before)
    registry_.charge(known.router.replica_count() * 2 * sizeof(Replica));
  reader_.set_cache_limit(route->tile_cache_bytes);
  return true;
}

void Engine::try_replicas(const Hdf5& hdf5, Read& read, bool collective) {
  Fallback& outcome = read.choice.outcome;
  outcome = Fallback::ORIGINAL_IS_CHEAPER;
  read.skipped = read.skipped && has_usual_size(hdf5, read);
  if (read.skipped) return;
  const Quiet quiet(hdf5);
  outcome = Fallback::UNSUPPORTED_SELECTION;
  if (!understand_selection(hdf5, read)) return;
  KnownDataset& known = *read.handle.known;
  const bool always = environment_.routing == Environment::Routing::kAlways;
  Choice choice;
  {
    const Lock lock(mutex_);
    const Question question{read.file.selection, read.members.share(), environment_.processes, collective,
                            always};
    choice = known.router.choose(question, reader_, row_finder_);
    if (choice.outcome != Fallback::SERVED && known.source->route_file.give_back() && follow_route(known)) {
      choice = known.router.choose(question, reader_, row_finder_);
    }
  }
  const Fallback chosen = std::exchange(choice.outcome, Fallback::OUT_OF_RESOURCES);  // should the rest throw
  read.choice = std::move(choice);
  read.routed = true;
  if (chosen != Fallback::SERVED) {
    outcome = chosen;
  } else if (hdf5.H5Iget_type(read.request.dataset) != h5::kDatasetId) {
    outcome = Fallback::INVALID_CALL;  // it has been closed
  } else if (!source_unchanged(read.handle)) {
    outcome = Fallback::SOURCE_CHANGED;
  } else if (!has_filters(hdf5, known)) {
    outcome = Fallback::MISSING_FILTER;
  } else {
    const auto fetch_part = [this, &read](auto&&... arguments) { return fetch(read, arguments...); };
    outcome = deliver(hdf5, read.request, known.dataset, read.choice.replica->manifest.dataset.unallocated,
                      read.file.selection, read.members, fetch_part);
  }
}

Fallback Engine::fetch(Read& read, const Selection& part, std::span<const Target> targets,
                       std::byte* to) noexcept {
  const Lock lock(mutex_);
  const Choice& choice = read.choice;
  const Fallback outcome = reading([&] {
    if (choice.first_step) {
      const bool new_axis = choice.replica->manifest.dataset.shape.size() > read.file.extent.size();
      return reader_.read(*choice.replica, part.placed(*choice.first_step, new_axis), targets, to);
    }
    if (choice.positions.empty()) return reader_.read(*choice.replica, part, targets, to);
    const uint64_t row_elements = read.file.selection.elements() / choice.positions.size();
    std::vector<Target> in_record;
    for (const Target& t : targets)
      in_record.push_back(
          {choice.record_offset + t.from, t.bytes * row_elements, t.to, t.stride * row_elements});
    const auto first = choice.positions.begin() + read.rows_fetched;
    read.rows_fetched += part.elements() / row_elements;
    reader_.read(*choice.replica, Selection::points(1, {first, choice.positions.begin() + read.rows_fetched}),
                 in_record, to);
  });
  read.handle.known->router.note(choice.replica.get(), outcome);
  return outcome;
}

// A program that reads a column whole, and then some rows of a table of that length, has sifted them by it.
const Key* follow_key(const Read& read) {
  constexpr size_t kMaxNameBytes = 1024;
  const Dataset& dataset = read.handle.known->dataset;
  Key& key = read.handle.known->source->last_key;
  const Selection& selection = read.file.selection;
  if (selection.kind() != Selection::Kind::kSlab) {
    const bool related = key.rows == dataset.shape[0] && (key.member.empty() || key.dataset == dataset.name);
    return related && !read.choice.rows_are_scattered ? &key : nullptr;
  }
  const Member* member = read.members.only();
  const bool column = member != nullptr ? member->name.size() < kMaxNameBytes : dataset.members.empty();
  if (column && dataset.shape.size() == 1 && selection.elements() == dataset.shape[0]) {
    key = {dataset.name, member != nullptr ? member->name : "", dataset.shape[0]};
  }
  return nullptr;
}

void Engine::record(Read& read, bool collective, double time) {
  KnownDataset* known = read.handle.known.get();
  const Selection* selection = read.understood.value_or(false) ? &read.file.selection : nullptr;
  const Lock lock(mutex_);
  spool_.count(read.choice.outcome);
  if (read.routed) known->router.settle(read.served() ? read.choice.replica.get() : nullptr, read.seconds);
  if (read.skipped) {
    known->sampler.skipped();
    spool_.patterns_of(read.handle.known).repeat_last(read.seconds);
  } else if (selection != nullptr && selection->elements() > 0) {
    const Observation observation{*selection, read.seconds,         read.served(),   environment_.processes,
                                  collective, read.members.share(), follow_key(read)};
    registry_.charge(spool_.patterns_of(read.handle.known).add(observation, spool_.process()));
    const Fallback outcome = read.choice.outcome;
    const bool by_choice = !read.routed || outcome == Fallback::ORIGINAL_IS_CHEAPER;
    known->sampler.looked_at(selection->elements(), read.seconds, by_choice);
  }
  if (!environment_.log.empty()) {
    log_read(environment_.log, known != nullptr ? &known->dataset : nullptr, selection, read.choice,
             read.seconds);
  }
  if (registry_.full()) {
    spool_.flush();
    spool_.release();
    registry_.clear();
  }
  spool_.flush_if_affordable(time);
  if (time >= next_sweep_) {
    reader_.close_deleted_files();
    next_sweep_ = time + 1;
  }
}

int Engine::read(Hdf5& hdf5, const Call& call, std::span<Read> reads) {
  const int errno_before = errno;
  const bool collective = hdf5.supported() && is_collective(hdf5, call.transfer);
  size_t served = 0;
  double time = now();
  for (size_t i = 0; i < reads.size(); ++i) {
    Read& read = reads[i];
    read.request = {call.datasets[i],    call.memory_types[i], call.memory_spaces[i],
                    call.file_spaces[i], call.transfer,        call.buffers[i]};
    if (!hdf5.supported() || call.queued) {
      read.choice.outcome = call.queued ? Fallback::EVENT_SET : Fallback::OLD_HDF5;
      continue;
    }
    attempt(read, [&] { read.has_replicas = has_replicas(hdf5, read, time); });
  }
  for (Read& read : reads) {
    if (!read.has_replicas) continue;
    attempt(read, [&] {
      // HDF5 fails or not on such a call, depending on the chunks.
      const auto is_twin = [&](const Read& other) { return other.handle.known == read.handle.known; };
      if (std::count_if(reads.begin(), reads.end(), is_twin) > 1) {
        read.choice.outcome = Fallback::UNSUPPORTED_SELECTION;
        return;
      }
      try_replicas(hdf5, read, collective);
      if (read.skipped) return;
      const double began = std::exchange(time, now());
      if (read.served()) read.seconds = time - began;
    });
    served += read.served();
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
  for (Read& read : reads) {
    attempt(read, [&] {
      if (!read.served()) read.seconds = forwarded_seconds / (reads.size() - served);
      read.skipped = read.skipped && status >= 0 && Sampler::is_brisk(read.seconds);
      // After a failure, any call into HDF5 would clear the error stack that the program is about to read.
      if (status < 0) {
        read.understood = false;
        if (read.served()) read.choice.outcome = Fallback::INVALID_CALL;
      } else if (!read.skipped && read.handle.known && read.handle.refusal == Fallback::SERVED) {
        understand_selection(hdf5, read);
      }
      record(read, collective, time);
    });
  }
  errno = errno_after;
  return status;
}

void Engine::before_exit() {
  if (getpid() != spool_.process()) return;  // a child of vfork, in its parent's memory
  // Another thread may be in a read. So may this one, under a signal handler, which rules out waiting for
  // good.
  for (int tries = 0; tries < 100; ++tries) {
    if (mutex_.try_lock()) {
      spool_.finish();
      return mutex_.unlock();
    }
    usleep(1000);
  }
}

int read_entry(const Call& call) {
  Read single;
  std::vector<Read> several;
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
const EngineEntry sds_engine_entry = {read_entry, exit_entry};

}  // namespace sds
