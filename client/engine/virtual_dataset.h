// Asks HDF5 about a virtual dataset, and about the datasets behind it. All of it needs a Quiet.
#pragma once

#include "client/engine/identify.h"

namespace sds {

// Completes what `describe_dataset` has refused. `has_asked_for_shape` says that the program must have: that
// makes HDF5 look at the sources of a dataset with no limit, and resize it.
Fallback describe_virtual_dataset(const Hdf5& hdf5, Id dataset, bool has_asked_for_shape, Array& description);

// As Library::describe_mapped.
std::optional<Array> describe_mapped_dataset(const Hdf5& hdf5, Id virtual_dataset, const std::string& path,
                                             const std::string& name);

// Whether an earlier description holds for this opening of the dataset. The program must have asked for its
// shape.
bool is_mapped_as_before(const Hdf5& hdf5, Id dataset, const Array& before);

// Where HDF5 would look for its files now. Empty if that cannot be told.
std::vector<std::string> search_folders(const Hdf5& hdf5, Id dataset, const Source& source);

}  // namespace sds
