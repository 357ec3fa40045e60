// One array of an open source. A caller asks it for the outlook, then for a choice if there are candidates,
// reads by that choice or by itself, and has the read path trace what happened.
#pragma once

#include "core/src/reading/open_source.h"
#include "core/src/reading/router.h"
#include "core/src/tracing/sampler.h"

namespace sds {

// What can be said of a read before its selection is known, which is costly to describe.
struct Outlook {
  std::shared_ptr<const Candidates> candidates;  // null if only the caller can serve it
  Fallback absence = Fallback::NO_REPLICA;       // of those
  bool may_skip = false;                         // a quick read of `usual_elements` need not be looked at
  uint64_t usual_elements = 0;
};

// One read, once it is over.
struct Read {
  const Selection* selection = nullptr;  // null if it is not understood
  MemberShare members;
  const Member* only_member = nullptr;  // if it takes just one
  bool collective = false;
  bool skipped = false;  // as the outlook allowed
  Choice choice;         // with the final outcome
  double seconds = 0;

  bool served() const { return choice.outcome == Fallback::SERVED; }
};

// Thread-safe.
class OpenArray : public TracedDataset {
 public:
  OpenArray(std::shared_ptr<OpenSource> source, const Array& array)
      : TracedDataset(array), source(std::move(source)), array(array) {}

  Outlook outlook(double time);
  // `descriptor` is the caller's own, by which the source is checked to be unchanged.
  Choice choose(const Outlook& outlook, const Request& request, int descriptor, double time);

  // Adds the read to the patterns, and returns by how many bytes the array has grown. Needs the lock.
  size_t observe(const Read& read, int process);

  const std::shared_ptr<OpenSource> source;
  const Array array;

 private:
  bool is_current(const FoundRoute& found) const;
  Outlook outlook_by(const FoundRoute& found) const;
  const KeyColumn* follow_key(const Read& read);

  std::shared_ptr<const Candidates> candidates_;
  bool has_replicas_ = false;
  size_t uncharged_bytes_ = 0;
  Sampler sampler_;
};

}  // namespace sds
