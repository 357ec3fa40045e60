#include "core/src/tracing/spool.h"

#include <unistd.h>

#include <cinttypes>
#include <cstdio>
#include <utility>

#include "core/src/formats/seal.h"
#include "core/src/formats/wire.h"
#include "core/src/kernels/checksum.h"
#include "core/src/os/clock.h"
#include "core/src/os/deadline.h"
#include "core/src/os/limits.h"
#include "core/src/os/lock.h"
#include "core/src/os/threads.h"
#include "core/src/os/trust.h"
#include "core/src/tracing/rank_sample.h"

namespace sds {
namespace {

constexpr size_t kBufferBytes = 64 << 10;  // half of it is filled, and then one more pattern has room
constexpr size_t kNameBytes = 48;
constexpr double kShareOfTime = 0.005;     // that flushing may take
constexpr double kShareOfSlowTime = 0.02;  // or this, where the flushes would be over a second apart
constexpr double kBurstSeconds = 0.001;    // that it may take before that share applies
constexpr uint64_t kFirstFlushes = 16;     // a pool may kill a worker after a few reads
constexpr uint64_t kEagerFlushes = 1000;   // after which they are a second apart, to keep the file small
constexpr double kIdleFileSeconds = 600;   // the server takes a file that is much idler for finished
constexpr uint64_t kFileBytes = 32 << 20;
constexpr double kBackgroundSeconds = 1;  // for which the end of a process waits for its first append
constexpr double kPauseSeconds = 5;       // a process that idles for longer is waiting for its user

// 0 if it cannot be told.
double age_of_process() {
  const double started = static_cast<double>(process_status(22)) / sysconf(_SC_CLK_TCK);
  return started > 0 ? std::max(0.0, seconds_on(CLOCK_BOOTTIME) - started) : 0;
}

}  // namespace

Spool::Output::Output(const std::string& folder) : path_(folder), folder_length_(folder.size()) {
  path_.reserve(folder.size() + kNameBytes);
}

const char* Spool::Output::path() {
  if (folder_length_ == 0) return nullptr;
  if (path_.size() == folder_length_) {
    struct {
      char host[64];
      timespec time;
      const void* owner;
    } unique{{}, {}, this};
    gethostname(unique.host, sizeof unique.host);
    clock_gettime(CLOCK_REALTIME, &unique.time);
    char name[kNameBytes];
    std::snprintf(name, sizeof name, "/%016" PRIx64 "-%d.trace", checksum(&unique, sizeof unique), getpid());
    path_ += name;
  }
  return path_.c_str();
}

Spool::Spool(const Environment& environment, Home& home, const Pace& pace)
    : home_(home),
      pace_(pace),
      rank_(environment.rank),
      ranks_stood_for_(ranks_stood_for(environment.rank, environment.processes, environment.traced_ranks)),
      trace_file_(home.path().empty() || ranks_stood_for_ == 0 ? "" : home.path() + "/spool"),
      report_file_(environment.report_folder) {
  buffer_.reserve(kBufferBytes);
  restart();
  begins_in_background_ = environment.processes > 1 && !home.is_local();
  static constinit std::atomic_flag has_predecessor;  // each query of a process has a spool of its own
  if (!has_predecessor.test_and_set()) timed_until_ -= age_of_process();
}

void Spool::restart() {
  for (const auto& traced : changed_) traced->patterns.forget_changes();
  changed_.clear();
  refusals_ = {};
  for (Output* output : {&trace_file_, &report_file_}) {
    output->abandon();
    output->outcomes = {};
  }
  buffer_.clear();
  encoded_ = flushes_ = 0;
  background_->is_busy = flushing_ = begins_in_background_ = false;
  process_ = getpid();
  fork_depth_ = fork_depth();
  last_flush_ = timed_until_ = now();
  next_flush_ = processor_seconds_ = 0;
}

void Spool::count(const Outcome& outcome, double seconds, uint64_t reads) {
  if (fork_depth_ != fork_depth()) restart();
  const auto nanoseconds = static_cast<int64_t>(1e9 * seconds);
  for (Output* output : {&trace_file_, &report_file_}) {
    output->outcomes[static_cast<size_t>(outcome.reason)] += reads;
    output->outcomes[kAccelerated] += outcome.from == Outcome::From::kSource ? reads : 0;
    output->outcomes[kNanoseconds] += nanoseconds;
    output->outcomes[kServedNanoseconds] += outcome.from == Outcome::From::kLibrary ? 0 : nanoseconds;
  }
  pending_ = true;
}

bool Spool::is_flush_due(double time, bool after_quick_read, bool by_sds) const {
  if (background_->is_busy) return finished_;
  const bool is_early = flushes_ < kFirstFlushes && (flushes_ == 0 || by_sds || !after_quick_read);
  // On a local disk, a slow flush only means that the process had to wait for a core.
  if (is_early && home_.is_local()) return true;
  if (const double paced = pace_.next_visit(last_flush_); paced > last_flush_ + 1 && time < paced)
    return finished_;
  // A loop of quick reads would only use the burst up.
  const bool may_burst = !after_quick_read || is_early;
  return finished_ || time >= next_flush_ + (may_burst ? 0 : kBurstSeconds / kShareOfTime);
}

void Spool::check_home() {
  if (home_checked_ || ranks_stood_for_ == 0) return;
  const auto trusted = std::make_shared<bool>(false);
  home_checked_ = home_.run([trusted, path = home_.path()] { *trusted = is_trusted_home(path); });
  if (home_checked_ && !*trusted) trace_file_.disable();
}

template <class Fill>
void Spool::add_sealed_trace(const Fill& fill) {
  const size_t start = buffer_.size();
  buffer_.append(kSealBytes, '\0');
  if (ranks_stood_for_ > 1) wire::write_field(buffer_, pb::field::Trace::ranks_stood_for, ranks_stood_for_);
  if (rank_ > 0) wire::write_field(buffer_, pb::field::Trace::rank, rank_);
  fill();
  seal_in_place(Format::kTrace, std::span(buffer_).subspan(start));
}

// Takes the patterns of the datasets before `end`, and the refusals, until the buffer is full. Returns
// whether any may be left.
bool Spool::encode_patterns(size_t end) {
  const Lock lock;
  while (encoded_ < end && buffer_.size() < kBufferBytes / 2) {
    TracedDataset& traced = *changed_[encoded_];
    const auto add_activity = [&] {
      wire::write_field(buffer_, pb::field::Activity::dataset, traced.encoded);
      traced.patterns.take_changes([&](const Pattern& pattern) {
        wire::write_field(buffer_, pb::field::Activity::patterns, pattern);
        return buffer_.size() < kBufferBytes / 2;
      });
    };
    add_sealed_trace([&] { wire::write_nested(buffer_, pb::field::Trace::activities, add_activity); });
    encoded_ += traced.patterns.has_changes() ? 0 : 1;
  }
  return encoded_ < end || buffer_.size() >= kBufferBytes / 2 ||
         !refusals_.take_changes([&](const pb::Refusal& refusal) {
           add_sealed_trace([&] { wire::write_field(buffer_, pb::field::Trace::refusals, refusal); });
           return buffer_.size() < kBufferBytes / 2;
         });
}

// A host creates the files of one folder one at a time, so the last rank of a job would wait for all others.
void Spool::append_in_background(const char* path) {
  background_->is_busy = true;
  try {
    run_in_background([own = background_, path = std::string(path), bytes = buffer_] {
      append_to_file(path.c_str(), bytes, {true, true}, own->kept);
      own->is_busy = false;
    });
  } catch (const std::bad_alloc&) {
    background_->is_busy = false;
    throw;
  }
}

// False if the home hangs.
bool Spool::wait_for_background() noexcept {
  for (const double deadline = now() + kBackgroundSeconds; background_->is_busy && now() < deadline;)
    usleep(500);
  if (background_->is_busy) return false;
  if (background_->kept.descriptor >= 0) append_.kept = std::exchange(background_->kept, {});
  return true;
}

// A write that hangs counts as made, since it may yet be.
bool Spool::append_to_trace(Occasion occasion) {
  const char* path = home_checked_ && home_.is_answering() ? trace_file_.path() : nullptr;
  if (path == nullptr) return false;
  if (std::exchange(begins_in_background_, false) && occasion == Occasion::kRead)
    return append_in_background(path), true;
  if (!wait_for_background()) return false;
  bool answered = false;
  append_.keep_open = occasion == Occasion::kRead && !home_.is_local();
  file_bytes_ += buffer_.size();
  if (occasion == Occasion::kExit) {
    const auto append = [](void* spool) {
      Spool& self = *static_cast<Spool*>(spool);
      self.append_.written = append_to_file(self.trace_file_.path(), self.buffer_, {true}, self.append_.kept);
    };
    answered = home_.run_at_exit(append, this);
  } else {
    const auto own = std::make_shared<Append>(std::exchange(append_, {}));
    answered = home_.run([own, path = std::string(path), bytes = buffer_] {
      own->written = append_to_file(path.c_str(), bytes, {true, own->keep_open}, own->kept);
    });
    if (answered) append_ = *own;
  }
  if (answered && append_.written) return true;
  if (answered || occasion != Occasion::kExit) trace_file_.abandon();
  return !answered;
}

bool Spool::append_to_report() {
  const char* path = report_file_.path();
  if (path != nullptr && append_to_file(path, buffer_, {.for_group = true})) return true;
  report_file_.abandon();
  return false;
}

Spool::Times Spool::take_times() {
  const double before = std::exchange(timed_until_, now());
  const double used_before = std::exchange(processor_seconds_, seconds_on(CLOCK_PROCESS_CPUTIME_ID));
  const double seconds = std::min(timed_until_ - before, processor_seconds_ - used_before + kPauseSeconds);
  Times times{.one_time = std::min(seconds, one_time_seconds_.exchange(0))};
  (flushes_ == 0 ? times.startup : times.elapsed) = seconds;
  return times;
}

// After what the buffer has, which it leaves there. Counts that could not be written wait for the next try.
void Spool::write_outcomes(Output& output, Occasion occasion, bool last, const Times& times) {
  using Field = pb::field::Trace;
  Outcomes outcomes;
  {
    const Lock lock;
    outcomes = output.outcomes;
  }
  const size_t before = buffer_.size();
  add_sealed_trace([&] {
    wire::write_numbers(buffer_, Field::outcomes, std::span(outcomes).first(pb::kFallbackCount));
    wire::write_field(buffer_, Field::accelerated, outcomes[kAccelerated]);
    wire::write_field(buffer_, Field::read_seconds, 1e-9 * outcomes[kNanoseconds]);
    wire::write_field(buffer_, Field::served_seconds, 1e-9 * outcomes[kServedNanoseconds]);
    wire::write_field(buffer_, Field::last, last);
    wire::write_field(buffer_, Field::startup_seconds, times.startup);
    wire::write_field(buffer_, Field::elapsed_seconds, times.elapsed);
    wire::write_field(buffer_, Field::one_time_seconds, times.one_time);
  });
  const bool written = &output == &trace_file_ ? append_to_trace(occasion) : append_to_report();
  buffer_.resize(before);
  if (!written) return output.abandon();
  const Lock lock;
  std::transform(output.outcomes.begin(), output.outcomes.end(), outcomes.begin(), output.outcomes.begin(),
                 std::minus());
}

void Spool::schedule_next_flush(double began) {
  const double spent = now() - began;
  last_flush_ = began;
  if (++flushes_ > kEagerFlushes) {
    next_flush_ = began + std::max(1.0, spent / kShareOfSlowTime);
  } else if (flushes_ == 1) {  // it has created the file, so its time tells nothing
    next_flush_ = began - kBurstSeconds / kShareOfTime / 2;
  } else {
    next_flush_ = std::max(next_flush_, began - kBurstSeconds / kShareOfTime) +
                  std::min(spent / kShareOfTime, std::max(1.0, spent / kShareOfSlowTime));
  }
}

void Spool::flush(Occasion occasion) {
  size_t end = 0;
  bool last = false;
  {
    const Lock lock;
    if (flushing_ || (!pending_ && (finished_ || flushes_ == 0))) return;
    flushing_ = true;
    pending_ = false;
    last = finished_ = finished_ || occasion != Occasion::kRead;
    end = changed_.size();
  }
  const CancellingBlocked blocked;
  const double began = now();
  try {
    if (occasion != Occasion::kExit) check_home();
    if (began > last_flush_ + kIdleFileSeconds || file_bytes_ > kFileBytes) {
      trace_file_.abandon();
      file_bytes_ = 0;
    }
    for (; encode_patterns(end); buffer_.clear()) {
      append_to_trace(occasion);
      append_to_report();
    }
    const Times times = take_times();
    for (Output* output : {&trace_file_, &report_file_}) write_outcomes(*output, occasion, last, times);
    if (last && home_.is_answering()) trace_file_.abandon();
  } catch (const std::bad_alloc&) {  // what the buffer has is lost
  }
  buffer_.clear();
  const Lock lock;
  if (occasion != Occasion::kExit)
    changed_.erase(changed_.begin(), changed_.begin() + std::exchange(encoded_, 0));
  schedule_next_flush(began);
  flushing_ = false;
}

bool Spool::lock_at_exit() const noexcept {
  if (getpid() != process_) return false;  // a child that has read nothing, perhaps in its parent's memory
  // Another thread may hold the lock or be flushing. So may this one, under a signal handler, which rules out
  // waiting for good.
  for (int tries = 0; tries < 100; ++tries, usleep(1000)) {
    if (!shared_state_mutex().try_lock()) continue;
    if (!flushing_) return true;
    shared_state_mutex().unlock();
  }
  return false;
}

}  // namespace sds
