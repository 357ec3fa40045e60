// One array of an open source. A caller asks it for the outlook, then for a choice if there are candidates,
// reads by that choice or by itself, and has the read path trace what happened.
#pragma once

#include "core/src/reading/open_source.h"
#include "core/src/reading/router.h"
#include "core/src/tracing/sampler.h"

namespace sds {

// What can be said of a read before its selection is known, which is costly to describe.
struct Outlook {
  bool has_replicas() const { return candidates && candidates->has_replicas; }

  std::shared_ptr<const Candidates> candidates;  // null if only the caller can serve it
  Fallback absence = Fallback::NO_REPLICA;       // of replicas
  bool small_reads_are_slow = false;
  bool may_skip = false;        // a quick read of `usual_elements` need not be looked at
  uint64_t usual_elements = 0;  // 0 for any number
};

// One read, once it is over.
struct Read {
  const Selection* selection = nullptr;  // null if it is not understood
  std::string_view path;                 // of the file, where there is no array to tell it
  MemberShare members;
  const Member* only_member = nullptr;  // if it takes just one
  bool collective = false;
  uint64_t steps_at_once = 0;  // as in a Pattern
  bool skipped = false;        // as the outlook allowed
  Choice choice;               // with the final outcome, and a candidate only if that has delivered
  double seconds = 0;

  bool served() const { return choice.outcome == Fallback::SERVED; }
  bool delivered() const { return choice.candidate != nullptr; }
  // The caller has to read by itself after all.
  void give_up(Fallback reason) {
    if (served()) choice.outcome = reason;
    choice.candidate = nullptr;
  }
};

// Thread-safe.
class OpenArray : public TracedDataset {
 public:
  OpenArray(std::shared_ptr<OpenSource> source, const Array& array)
      : TracedDataset(array), source(std::move(source)), array(array) {}

  Outlook outlook(double time);
  // It checks that the source is unchanged.
  Choice choose(const Outlook& outlook, Request request, double time);

  // Adds the read to the patterns, and returns by how many bytes the array has grown. Needs the lock.
  size_t observe(const Read& read, int process);

  const std::shared_ptr<OpenSource> source;
  const Array array;

 private:
  bool is_current(const FoundRoute& found) const;
  Outlook outlook_by(const FoundRoute& found) const;
  bool may_have_leads(const FoundRoute& found) const;
  bool are_small_reads_slow() const;
  void follow_small_reads(const Read& read);
  const KeyColumn* follow_key(const Read& read);

  std::shared_ptr<const Candidates> candidates_;
  std::shared_ptr<const Route> route_;  // the source's, when they were found
  bool has_looked_ = false;
  uint64_t slow_small_reads_ = 0;
  size_t uncharged_bytes_ = 0;
  Sampler sampler_;
};

}  // namespace sds
