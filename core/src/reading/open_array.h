// One array of an open source: its candidates, and the patterns in which it is read.
#pragma once

#include "core/src/reading/open_source.h"
#include "core/src/reading/request.h"
#include "core/src/reading/small_reads.h"
#include "core/src/tracing/sampler.h"

namespace sds {

// Thread-safe.
class OpenArray : public TracedDataset {
 public:
  // Without `has_library`, the caller would first have to open the file, which takes milliseconds.
  OpenArray(std::shared_ptr<OpenSource> source, const StoredArray& array, bool has_library, Obstacle refusal)
      : TracedDataset(array),
        source(std::move(source)),
        array(array),
        refusal(refusal),
        has_library_(has_library) {}

  // Gives the part its candidates. That needs no selection, which is costly to describe.
  void prepare(Part& part, double time);

  // Otherwise it has no patterns.
  bool is_traced() const { return !refusal; }

  // These need the lock. `observe` adds the read to the patterns, and returns by how many bytes those grew.
  size_t observe(const Request& request, const Part& part, int process);
  // Counts skipped reads as more of the last.
  void repeat_last(uint64_t reads, double seconds) {
    sampler.skipped(reads);
    if (is_traced()) patterns.repeat_last(reads, seconds);
  }
  // Why no replica served that.
  Fallback last_reason() const { return last_reason_; }

  const std::shared_ptr<OpenSource> source;
  const StoredArray array;
  const Obstacle refusal;                        // why it can have no replica
  std::atomic<bool> is_left_to_library = false;  // as its caller has found that better
  // These need the lock.
  Sampler sampler;
  SmallReads small_reads{array, source->resources.slow_small_reads};
  uint64_t last_examined = 0;  // by the read path's count

 private:
  bool is_current(const FoundRoute& found) const;
  void prepare_by(const FoundRoute& found, Part& part, double time) const;
  bool may_have_earlier_replicas(const FoundRoute& found) const;
  const KeyColumn* follow_key(const Request& request, const Part& part);

  const bool has_library_;
  std::shared_ptr<const Candidates> candidates_;
  std::optional<std::shared_ptr<const Route>> route_;  // the source's, when they were found
  size_t uncharged_bytes_ = 0;
  Fallback last_reason_ = Fallback::NO_REPLICA;
};

}  // namespace sds
