// Asks HDF5 what is behind a dataset's identifier. All of it needs a Quiet.
//
// A file that MPI-IO has open may read its metadata collectively, and asking whether it does is collective
// too. So nothing here may touch such a file's metadata cache, as H5Oget_info, H5Dget_create_plist and
// H5Iget_name do. Those are asked of a second, serial opening of the file.
#pragma once

#include "client/engine/hdf5.h"
#include "core/src/formats/contents.h"

namespace sds {

using pb::Fallback;

struct Location {
  uint64_t file_number;
  uint64_t address;
  bool parallel = false;  // the file is open through MPI-IO
};

struct FileIdentity {
  Source source;
  int descriptor = -1;  // HDF5's own, so it is valid for as long as a dataset of the file is open
  bool writable = false;
};

// Each returns SERVED if it filled in its result, and otherwise why no replica can serve the dataset.
Fallback locate(const Hdf5& hdf5, Id dataset, Location& location);
Fallback identify_file(const Hdf5& hdf5, Id dataset, bool parallel, FileIdentity& identity);
// All but the source, the address and the name.
Fallback describe_dataset(const Hdf5& hdf5, Id dataset, Array& description);
// The same for a dataset of a file that MPI-IO has open as `descriptor`.
Fallback describe_parallel_dataset(const Hdf5& hdf5, int descriptor, Array& description);

// Only the shape and the largest shape. Asking a virtual dataset with no limit opens the files behind it.
Fallback describe_shape(const Hdf5& hdf5, Id dataset, Array& description);
bool has_shape(const Hdf5& hdf5, Id dataset, const Array& described);
// Empty if HDF5 leaves the result alone where nothing was written.
std::vector<std::byte> fill_value_of(const Hdf5& hdf5, Id creation, Id type, size_t element_bytes);

// Empty if it has none. For a dataset that was opened by reference, HDF5 searches the whole file.
std::string dataset_name(const Hdf5& hdf5, Id dataset);

// Where the name that its file was opened by leads now, which is good enough for a message. Empty if nowhere.
std::string given_path(const Hdf5& hdf5, Id dataset);

// Without the filter, HDF5 would fail, and so must the read.
bool has_filters(const Hdf5& hdf5, const Array& array);

// SERVED if the type's values hold no pointers.
Fallback check_type(const Hdf5& hdf5, Id type);

}  // namespace sds
