// What a caller's reads share: the engine has one for its process, and the Python API one for each query. It
// opens sources, which find their routes and candidates, and it traces each request once that is served.
#pragma once

#include "core/src/reading/open_array.h"
#include "core/src/tracing/array_sampler.h"
#include "core/src/tracing/spool.h"
#include "core/src/tracing/streak.h"

namespace sds {

// Thread-safe. It has to outlive all that it opens.
class ReadPath {
 public:
  explicit ReadPath(Environment environment)
      : resources_(std::move(environment)),
        spool_(resources_.environment, resources_.home, resources_.pace) {}

  const Environment& environment() const { return resources_.environment; }
  Resources& resources() { return resources_; }

  std::shared_ptr<OpenSource> open(const Source& source);
  std::shared_ptr<OpenArray> open(const std::shared_ptr<OpenSource>& source, const StoredArray& array,
                                  bool has_library, Obstacle refusal = std::nullopt);

  // `path` names the file where a part has no array to tell it. Returns true if tracing has used up its
  // memory and started afresh. The caller should then let go of all that it has opened.
  bool trace(const Request& request, double time, std::string_view path = {});
  // For a quick read that its array has allowed to be skipped. The next ones with this key may go untimed.
  void trace_repeat(const Part& part, uint64_t key, double time);
  // Shows a traced read of one part to `array_sampler`. `is_new` says that the caller had to find out what it
  // was reading. Returns how many arrays the program has gone on to since the last call.
  uint64_t sample_array(const Part& part, bool is_new, double time);
  // For a read that `array_sampler` has let pass. False if it was so slow that it has to be traced after all.
  bool count_skipped(uint64_t array_elements, double seconds, double time);
  // Has to come before a read with this key that is not part of a streak.
  void end_streak(uint64_t key);
  // For a caller that has described its read by itself. A table with no rows is only counted.
  void trace(const Dataset* table, const Pattern& pattern, const Outcome& outcome);
  // Counts the caller's own records of what it has opened. Needs the lock.
  void charge(size_t bytes) { bytes_ += bytes; }

  // For a caller that may now be idle for long.
  void flush() { spool_.flush(Spool::Occasion::kRead); }
  // Ends the trace, and closes what it has open in the home.
  void finish() {
    spool_.flush(Spool::Occasion::kEnd);
    resources_.pipeline.close_files();
  }
  // The same, where it may be in a signal handler or in the child of a vfork.
  void finish_at_exit() noexcept;

  ArraySampler array_sampler;
  std::array<Streak, kStreaks> streaks;  // the child of a fork has to clear them

 private:
  struct StreakStart {
    std::shared_ptr<OpenArray> array;
    double time = 0;
    double seconds_each = 0;
  };

  void count(const OpenArray* array, std::string_view path, const Outcome& outcome, double seconds);
  void count_streak(size_t place);
  void let_dropped_replicas_go();

  Resources resources_;
  Spool spool_;
  std::unordered_map<uint64_t, std::shared_ptr<OpenSource>> sources_;
  std::array<StreakStart, kStreaks> streak_starts_;
  size_t bytes_ = 0;
  double last_sweep_ = 0;
  uint64_t examined_ = UINT32_MAX;  // so that an array that was never read was not read lately
  Fallback sampled_reason_ = Fallback::NO_REPLICA;
  uint64_t sampled_element_bytes_ = 1;
};

}  // namespace sds
