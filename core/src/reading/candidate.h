// The places that an array can be read from. Each kind is one file in candidates/, which nothing else names.
#pragma once

#include "core/src/original/source_store.h"
#include "core/src/reading/resources.h"

namespace sds {

// Smaller arrays are left to HDF5, unless they have a replica.
constexpr uint64_t kLeastBytes = 32 << 10;

struct Run;

struct PlaceInSeries {
  uint64_t first;
  bool new_axis;
};

struct Estimate {
  Obstacle obstacle;  // why it cannot serve the read
  Seconds seconds;    // with nothing cached
  Box bounds;         // of the selection, in the candidate's own coordinates
  Box cached;         // what its cache would hold afterwards; empty if the read needs more than fits
};

// Reads the next part of the selection. It throws as the pipeline does.
using Fetch = std::function<void(const Selection& part, std::span<const Target> targets, std::byte* to)>;

class Candidate;

// All candidates of one array under one route. Once they are found, it never changes.
struct Candidates {
  Resources& resources;
  std::shared_ptr<const Route> route;  // an empty one if the source has none
  StoredArray array;  // with what the manifests know of it, which is more than a caller asks HDF5 for
  bool has_library;
  std::vector<std::unique_ptr<Candidate>> all = {};
  Fallback absence = Fallback::NO_REPLICA;  // of replicas
  bool has_replicas = false;
  size_t threads = 1;    // that estimates count on
  bool complete = true;  // otherwise the next read should search again

  static std::shared_ptr<const Candidates> find(Resources& resources,
                                                const std::shared_ptr<const Route>& route,
                                                const StoredArray& array, bool has_library);
  void learn_from(const StoredArray& held);
};

// Threads may call it at once.
class Candidate {
 public:
  virtual ~Candidate() = default;

  // Does no I/O and changes nothing.
  virtual Estimate estimate(const Run& run) const = 0;
  // May do I/O, and throws as the pipeline does. It returns nothing if it turns out unable, or no faster
  // than its rival. The storage is the source's, and outlives the result.
  virtual Fetch begin(const Run& run, const Storage& storage, const std::optional<Seconds>& rival) const = 0;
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
  Estimate estimate_in(const Placement& placement, const Dims& origin, const Dims& cell, const Run& run,
                       const Selection& selection) const;
  // The same for the tiles of `replica`.
  Estimate estimate_in_replica(const Run& run, const Selection& selection) const;
  // Of SDS reading a source with such chunks.
  Placement direct_placement(const Dataset& dataset) const;
  // Whether SDS should read the source, and not the library. Only `begin` can tell whether it is on a local
  // disk.
  bool gains_over_library(const Run& run, bool is_local = true) const;
  // Where SDS cannot keep the source's chunks, a loop over their parts would decode them again and again.
  bool is_better_kept_by_library(const Run& run, bool may_keep) const;
};

// A kind's file defines a Registered<CandidateKind>.
struct CandidateKind {
  void (*add)(Candidates& found);  // the candidates of that kind
};

// Whether the array may have a candidate even with no route.
bool is_worth_reading(const Environment& environment, const StoredArray& array, bool has_library);
// And whether that is SDS, reading from the source's storage.
bool may_read_directly(const Environment& environment, const StoredArray& array, bool has_library);

// Opens an array's chunk index, and keeps it once the source has settled. Thread-safe.
class LazyIndex {
 public:
  std::shared_ptr<const IndexedArray> get(const Candidates& found, const Storage& storage) const;

 private:
  mutable std::shared_ptr<const IndexedArray> stored_;  // needs the lock
};

// Null if the manifest is damaged.
std::shared_ptr<const Replica> open_listed(const ListedReplica& listed, const Home& home);

}  // namespace sds
