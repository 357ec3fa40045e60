// Writes this process's trace, and its share of `sds run --report`. Used under the engine's lock.
//
// A process can die at any moment, so counts are appended as the program goes, as often as that stays cheap
// beside the program's own time. No descriptor stays open, and flushing allocates nothing.
#pragma once

#include <array>
#include <memory>

#include "client/engine/environment.h"
#include "client/engine/pattern_table.h"
#include "core/src/source.h"

namespace sds {

struct TracedDataset {
  Dataset dataset;
  PatternTable patterns;
};

class Spool {
 public:
  explicit Spool(const Environment& environment);

  void count(pb::Fallback outcome);
  // Where to add a read of this dataset.
  PatternTable& patterns_of(const std::shared_ptr<TracedDataset>& traced);

  void flush_if_affordable(double time);
  void flush();
  // From now on, every read is flushed at once.
  void finish();
  // Lets go of the datasets that have been flushed.
  void release();
  // In the child of a fork: the parent reports what has been counted so far.
  void restart();
  int process() const { return process_; }

 private:
  // A file with a name that no other process has. It is replaced after a failed write.
  class Output {
   public:
    explicit Output(const std::string& folder);
    bool append(std::string_view bytes);
    // Adds the counts to `buffer`, and appends that. Counts that could not be written wait for the next try.
    void append_outcomes(std::string& buffer, bool last);
    void abandon() { path_.resize(folder_length_); }

    std::array<uint64_t, pb::kFallbackCount> outcomes{};

   private:
    std::string path_;
    size_t folder_length_;
  };

  void write(bool last);
  void clear_counts();

  Output trace_file_;
  Output report_file_;
  std::string buffer_;
  std::vector<std::shared_ptr<TracedDataset>> changed_;
  size_t flushed_ = 0;  // how many of those are in fact written, and wait for `release`
  bool pending_ = false;
  bool finished_ = false;
  int process_ = 0;
  uint64_t flushes_ = 0;
  double file_began_ = 0;
  double next_flush_ = 0;
};

}  // namespace sds
