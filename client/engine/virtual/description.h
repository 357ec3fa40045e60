// Asks HDF5 about a virtual dataset, and about the datasets behind it. All of it needs a Quiet.
#pragma once

#include "client/engine/identify.h"
#include "core/src/virtual/mapping.h"

namespace sds {

// Completes what `describe_dataset` has refused. `has_asked_for_shape` says that the program must have: that
// makes HDF5 open the sources of a dataset with no limit, and resize it. Empty if only HDF5 can read it.
std::vector<Mapping> describe_virtual_dataset(const Hdf5& hdf5, Id dataset, bool has_asked_for_shape,
                                              StoredArray& description);

// The array behind a mapping. Nothing if HDF5 would not give just its stored values.
std::optional<StoredArray> describe_mapped_dataset(const Hdf5& hdf5, Id virtual_dataset,
                                                   const std::string& path, const std::string& name);

// Whether an earlier description holds for this opening of the dataset. The program must have asked for its
// shape.
bool is_mapped_as_before(const Hdf5& hdf5, Id dataset, const StoredArray& before);

}  // namespace sds
