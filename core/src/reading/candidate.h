// The places that an array can be read from. Each kind is one file in candidates/, which nothing else names.
#pragma once

#include "core/src/original/source_store.h"
#include "core/src/reading/resources.h"

namespace sds {

// Smaller arrays are left to HDF5, unless they have a replica.
constexpr uint64_t kLeastBytes = 32 << 10;

// What only the caller's HDF5 can do. It is called on the caller's thread.
class Library {
 public:
  // False unless the file holds all that the library knows of the array.
  virtual bool is_in_file() = 0;
  // The array behind a mapping. Nothing if the library would not give just its stored values.
  virtual std::optional<Array> describe_mapped(const std::string& path, const std::string& name) = 0;

 protected:
  ~Library() = default;
};

// What one read asks for.
struct Request {
  const Selection& selection;
  MemberShare members;
  uint64_t processes;
  bool collective;
  int descriptor;  // the caller's own, of the source
  bool small_reads_are_slow = false;
  // The read may go on through the arrays that follow this one in its series, for so many indices of their
  // first axes in all. A candidate that holds no series is weighed as if it were asked once for each.
  uint64_t steps = 1;
  uint64_t rows = 0;
  Library* library = nullptr;  // needed if the file is open for writing, or the array is virtual
  mutable Fallback objection = Fallback::SERVED;  // why a candidate has declined, if not for its cost
};

struct PlaceInSeries {
  uint64_t first;
  bool new_axis;
};

struct Estimate {
  Fallback refusal = Fallback::SERVED;  // why it cannot serve the read
  Seconds seconds;                      // with nothing cached
  Box bounds;                           // of the selection, in the candidate's own coordinates
  Box cached;  // what its cache would hold afterwards; empty if the read needs more than fits
};

// Reads the next part of the selection. It throws as the pipeline does.
using Fetch = std::function<void(const Selection& part, std::span<const Target> targets, std::byte* to)>;

class Candidate;

// All candidates of one array under one route. Once they are found, it never changes.
struct Candidates {
  Resources& resources;
  std::shared_ptr<const Route> route;  // an empty one if the source has none
  Array array;  // with what the manifests know of it, which is more than a caller asks HDF5 for
  std::vector<std::unique_ptr<Candidate>> all = {};
  Fallback absence = Fallback::NO_REPLICA;  // of replicas
  bool has_replicas = false;
  size_t threads = 1;    // that estimates count on
  bool complete = true;  // otherwise the next read should look again

  static std::shared_ptr<const Candidates> find(Resources& resources,
                                                const std::shared_ptr<const Route>& route,
                                                const Array& array);
  void learn_from(const Array& held);
};

// Threads may call it at once.
class Candidate {
 public:
  virtual ~Candidate() = default;

  // Does no I/O and changes nothing.
  virtual Estimate estimate(const Request& request) const = 0;
  // May do I/O, and throws as the pipeline does. It returns nothing if it turns out no faster than `rival`,
  // which is null if it has to serve at any cost, or if the caller reads by itself.
  virtual Fetch begin(const Request& request, const Seconds* rival) const = 0;
  // Only if its replica holds a series.
  virtual std::optional<PlaceInSeries> place_in_series() const { return std::nullopt; }

  const Candidates& found;
  const std::shared_ptr<const Replica> replica;  // null for the original
  const std::shared_ptr<History> history;
  // The route's copy of the manifest, to be compared with the folder's before the first read.
  std::string_view listed_manifest;

 protected:
  Candidate(const Candidates& found, std::shared_ptr<const Replica> replica,
            std::shared_ptr<History> history = std::make_shared<History>())
      : found(found), replica(std::move(replica)), history(std::move(history)) {}

  // Of reading `selection` from cells of this shape, which begin at `origin`.
  Estimate estimate_in(const Placement& placement, const Dims& origin, const Dims& cell,
                       const Request& request, const Selection& selection) const;
  // The same for the tiles of `replica`.
  Estimate estimate_in_replica(const Request& request, const Selection& selection) const;
  // Of SDS reading a source with such chunks.
  Placement direct_placement(const Dataset& dataset) const;
};

// A kind's file defines one of these, with a function that adds the candidates of that kind.
struct CandidateKind {
  explicit CandidateKind(void (*add)(Candidates& found));

  void (*add)(Candidates& found);
  const CandidateKind* next;
};

// Whether the array has a candidate even with no route.
bool may_read_directly(const Environment& environment, const Array& array);

// Finds out where an array's bytes are, once its source has settled only once. Thread-safe.
class LazyStoredArray {
 public:
  std::shared_ptr<const StoredArray> get(const Candidates& found, int descriptor) const;

 private:
  mutable std::shared_ptr<const StoredArray> stored_;  // needs the lock
};

// Null if the manifest is damaged.
std::shared_ptr<const Replica> open_listed(const ListedReplica& listed, const Home& home);

}  // namespace sds
