// Resolves a read of a virtual dataset into a request of the arrays behind it.
#pragma once

#include <map>

#include "client/engine/hdf5.h"
#include "core/src/reading/request.h"
#include "core/src/virtual/mapping.h"

namespace sds {

// HDF5 describes each array behind it only once a read needs that. Thread-safe.
class VirtualDataset {
 public:
  VirtualDataset(Resources& resources, const StoredArray& array, std::vector<Mapping> mappings)
      : array(array), mappings(std::move(mappings)), resources_(resources) {}

  // As Caller::resolve. The result refers to the arguments. It needs a Quiet.
  Fetch resolve(const Hdf5& hdf5, Id dataset, const Selection& selection) const;
  // Throws Refused unless the files are the ones that a replica of the whole was built from.
  void check(const Replica& replica) const;

  const StoredArray array;
  const std::vector<Mapping> mappings;

 private:
  struct MappedArray;
  class Shares;
  using Arrays =
      std::map<size_t, std::shared_ptr<const MappedArray>>;  // by mapping; null if the file is missing

  Arrays arrays_for(const Hdf5& hdf5, Id dataset, const Selection& selection) const;
  std::shared_ptr<const MappedArray> describe(const Hdf5& hdf5, Id dataset, size_t number,
                                              const std::string& path, const struct stat& status) const;

  Resources& resources_;
  mutable Arrays known_;  // needs the lock
};

}  // namespace sds
