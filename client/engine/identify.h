// Asks HDF5 what is behind a dataset's identifier. All of it needs a Quiet, and none of it is collective.
#pragma once

#include "client/engine/hdf5.h"
#include "core/src/source.h"

namespace sds {

using pb::Fallback;

struct Location {
  uint64_t file_number;
  uint64_t address;
};

struct FileIdentity {
  Source source;
  int descriptor = -1;  // HDF5's own, so it is valid for as long as a dataset of the file is open
};

// Each returns SERVED if it filled in its result, and otherwise why no replica can serve the dataset.
Fallback locate(const Hdf5& hdf5, Id dataset, Location& location);
Fallback identify_file(const Hdf5& hdf5, Id dataset, FileIdentity& identity);
// All but the source, the address and the name.
Fallback describe_dataset(const Hdf5& hdf5, Id dataset, Dataset& description);

// Empty if it has none. For a dataset that was opened by reference, HDF5 searches the whole file.
std::string dataset_name(const Hdf5& hdf5, Id dataset);

// SERVED if the type's values hold no pointers.
Fallback check_type(const Hdf5& hdf5, Id type);

}  // namespace sds
