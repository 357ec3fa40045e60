// Chooses, for each read of one dataset, among the original and the replicas.
//
// A read that needs only chunks or tiles of the read before it is cheap where that one was served. Another
// candidate would first have to load its own, and gets the read once staying away from it has cost as much as
// that loading. So a loop over one chunk is left to HDF5's cache, and a loop over one tile moves to ours.
#pragma once

#include "client/engine/route_file.h"
#include "client/engine/series_table.h"
#include "core/src/row_finder.h"

namespace sds {

struct Question {
  const Selection& selection;
  MemberShare members;
  uint64_t processes;
  bool collective;
  bool always;  // any replica comes before the original
};

struct Choice {
  pb::Fallback outcome = pb::Fallback::NO_REPLICA;
  std::shared_ptr<const Replica> replica;  // if the outcome is SERVED
  double original_seconds = 0;             // predicted
  double replica_seconds = 0;              // of the best one
  // If the replica is sorted: where the selected rows are, and where this dataset's row is in each record.
  std::vector<uint64_t> positions = {};
  uint64_t record_offset = 0;
  std::optional<uint64_t> first_step = {};  // if the replica is merged: where this dataset begins in it
  bool rows_are_scattered = false;          // in a sorted replica that was tried
};

// Runs a read of a replica, and tells how it went.
template <class Read>
pb::Fallback reading(const Read& read) noexcept {
  try {
    read();
    return pb::Fallback::SERVED;
  } catch (const std::system_error& error) {
    if (is_shortage(error)) return pb::Fallback::OUT_OF_RESOURCES;
    return is_loss(error) ? pb::Fallback::DAMAGED_REPLICA : pb::Fallback::STORAGE_ERROR;
  } catch (const Damaged&) {
    return pb::Fallback::DAMAGED_REPLICA;
  } catch (const std::exception&) {
    return pb::Fallback::OUT_OF_RESOURCES;
  }
}

// Used under the engine's lock.
class Router {
 public:
  // Takes up the route's replicas of `dataset`, unless it is the route of last time. False if there are none.
  bool follow(const std::shared_ptr<const Route>& route, const Dataset& dataset, const std::string& home,
              SeriesTable& series);
  // Only sorted replicas need the reader, to find out whether they help.
  Choice choose(const Question& question, ReplicaReader& reader, RowFinder& finder);
  // Tells how long the read took, and who served it: null for the original.
  void settle(const Replica* served_by, double seconds);
  // Tells how a read of the replica went.
  void note(const Replica* replica, pb::Fallback outcome);
  pb::Fallback absence() const { return absence_; }
  size_t replica_count() const { return candidates_.size(); }

 private:
  struct Candidate {
    std::shared_ptr<const Replica> replica;                             // null for the original
    std::string_view encoded;                                           // the route's copy of the manifest
    std::shared_ptr<Standing> standing = std::make_shared<Standing>();  // all steps of a series share it
    bool repeats = false;  // what it has loaded holds all of this read
    Seconds predicted;
    std::optional<uint64_t> first_step;
    uint64_t record_offset = 0;
  };

  Candidate& add(std::shared_ptr<const Replica> replica, const Dataset* described, const Dataset& dataset);
  void add_steps(const Series& series, const Dataset& dataset);
  Seconds estimate(Candidate& candidate, const Access& access) const;
  void try_sorted(const Question& question, const Seconds& to_beat, ReplicaReader& reader, RowFinder& finder,
                  Choice& choice);
  static pb::Fallback check_manifest(Candidate& candidate);

  std::shared_ptr<const Route> route_;
  std::vector<Candidate> candidates_;  // the original is first, unless there is no replica
  std::unique_ptr<Dataset> original_;
  Dims original_cell_;
  bool incomplete_ = false;  // a merged replica could not be opened just now
  pb::Fallback absence_ = pb::Fallback::NO_REPLICA;
};

}  // namespace sds
