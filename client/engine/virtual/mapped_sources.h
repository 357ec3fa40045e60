// HDF5 opens a source of a virtual dataset at the first read that needs it, and keeps it open and locked
// until the dataset is closed, whatever becomes of its name. So before SDS serves a read, HDF5 has to hold
// the sources that it would have opened, and those have to be the files that have their names.
#pragma once

#include <atomic>

#include "client/engine/identify.h"
#include "client/engine/virtual/parts.h"

namespace sds {

// Of one identifier. Thread-safe.
class MappedSources {
 public:
  // Notes which files have the names now, which has to be before the first read.
  explicit MappedSources(std::shared_ptr<const VirtualDataset> dataset);
  // For another identifier in the same opening of the file, for which HDF5 may hold sources already.
  std::shared_ptr<MappedSources> sibling() const;

  // True if the read is so small that HDF5 had better open the sources by serving it.
  bool leave_opening_to_hdf5(const Selection& selection);
  // Sees to it that HDF5 holds the sources of the read. It needs a Quiet.
  Obstacle open(const Hdf5& hdf5, Id identifier, const Selection& selection);
  const VirtualDataset& dataset() const { return *opening_->dataset; }
  void note_read_by_hdf5() { opening_->has_read_by_hdf5 = true; }

 private:
  enum class State : uint8_t { kClosed, kLeftToHdf5, kOpen };
  struct Opening {
    std::shared_ptr<const VirtualDataset> dataset;
    std::vector<uint64_t> versions;  // by mapping
    std::atomic<bool> has_read_by_hdf5 = false;
  };

  explicit MappedSources(std::shared_ptr<Opening> opening);

  std::shared_ptr<Opening> opening_;
  std::vector<std::atomic<State>> states_;  // by mapping
};

}  // namespace sds
