// Writes this process's trace, and a copy of it for the report and the summary of `sds run`.
//
// A process can die at any moment, so counts are appended as the program goes, as often as that stays cheap
// beside the program's own time. The flush at exit allocates nothing.
#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <optional>

#include "core/src/os/appending.h"
#include "core/src/os/environment.h"
#include "core/src/os/home.h"
#include "core/src/os/pace.h"
#include "core/src/tracing/pattern_table.h"
#include "core/src/tracing/refusal_table.h"

namespace sds {

class Spool {
 public:
  enum class Occasion { kRead, kEnd, kExit };

  Spool(const Environment& environment, Home& home, const Pace& pace);

  // These need the lock. After a fork, the parent reports what has been counted so far.
  void count(const Outcome& outcome, double seconds, uint64_t reads = 1);
  RefusalTable& refusals() { return refusals_; }
  // Comes before each change to the dataset's patterns. It keeps room for `spare` more, which may come at the
  // exit.
  template <class Traced>
  void will_change(const std::shared_ptr<Traced>& traced, size_t spare = 8) {
    if (traced->patterns.has_changes()) return;
    if (changed_.capacity() <= changed_.size() + spare) changed_.reserve(2 * (changed_.size() + spare));
    changed_.push_back(traced);
  }
  bool is_flush_due(double time, bool after_quick_read, bool by_sds) const;
  int process() const { return process_; }

  // The process has spent so long on work that its next run is spared. The next flush of any spool says so.
  static void note_one_time(double seconds) { one_time_seconds_ += seconds; }

  // It takes the lock, but not while it writes. One thread flushes at a time, and others go on.
  void flush(Occasion occasion);
  // Takes the lock once no flush is going on. False if that cannot be waited for.
  bool lock_at_exit() const noexcept;

 private:
  enum : size_t { kAccelerated = pb::kFallbackCount, kNanoseconds, kServedNanoseconds, kCounts };
  using Outcomes = std::array<uint64_t, kCounts>;  // by Fallback, and then those

  struct Times {
    double startup = 0;
    double elapsed = 0;
    double one_time = 0;
  };

  // A file with a name that no other process has. It is replaced after a failed write.
  class Output {
   public:
    explicit Output(const std::string& folder);
    // Null if there is no folder.
    const char* path();
    void abandon() { path_.resize(folder_length_); }
    void disable() { path_.resize(folder_length_ = 0); }

    Outcomes outcomes{};  // not yet written

   private:
    std::string path_;
    size_t folder_length_;
  };

  struct Append {
    KeptFile kept;
    bool keep_open = false;
    bool written = false;
  };

  struct BackgroundAppend {
    std::atomic<bool> is_busy = false;
    KeptFile kept;  // for the next append, once it is not
  };

  void restart();
  void check_home();
  template <class Fill>
  void add_sealed_trace(const Fill& fill);
  bool encode_patterns(size_t end);
  void append_in_background(const char* path);
  bool wait_for_background() noexcept;
  bool append_to_trace(Occasion occasion);
  bool append_to_report();
  void write_outcomes(Output& output, Occasion occasion, bool last, const Times& times);
  void schedule_next_flush(double began);
  Times take_times();

  static inline std::atomic<double> one_time_seconds_ = 0;

  Home& home_;
  const Pace& pace_;
  const uint64_t rank_;
  const uint64_t ranks_stood_for_;
  // These belong to the thread that flushes, but for the counts.
  Output trace_file_;
  Output report_file_;
  std::string buffer_;
  bool home_checked_ = false;
  bool begins_in_background_ = false;
  Append append_;
  double last_flush_ = 0;
  uint64_t file_bytes_ = 0;
  double timed_until_ = 0;        // at first, the start of the process
  double processor_seconds_ = 0;  // by then

  const std::shared_ptr<BackgroundAppend> background_ = std::make_shared<BackgroundAppend>();
  std::vector<std::shared_ptr<TracedDataset>> changed_;
  RefusalTable refusals_;
  size_t encoded_ = 0;  // how many of those have been written
  bool flushing_ = false;
  bool pending_ = false;
  bool finished_ = false;  // from then on, every read is flushed at once
  int process_ = 0;
  uint64_t fork_depth_ = 0;
  uint64_t flushes_ = 0;
  double next_flush_ = 0;
};

}  // namespace sds
