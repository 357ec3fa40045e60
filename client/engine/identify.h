// Asks HDF5 what is behind a dataset's identifier. All of it needs a Quiet.
//
// A file that MPI-IO has open may read its metadata collectively, and asking whether it does is collective
// too. So nothing here may touch such a file's metadata cache, as H5Oget_info, H5Dget_create_plist and
// H5Iget_name do. Those are asked of a second, serial opening of the file.
#pragma once

#include "client/engine/file_object.h"
#include "core/src/formats/contents.h"
#include "core/src/reading/outcome.h"

namespace sds {

struct Location {
  uint64_t file_number;
  uint64_t address;
  bool parallel = false;  // the file is open through MPI-IO
};

// Of a file in an object store.
struct Remote {
  void* reader = nullptr;  // of its RemoteObject; null for any other file
  pb::Link link = {};
  Obstacle refusal = {};  // of replicas
};

struct FileIdentity {
  Source source;        // it has only a path if there is no descriptor
  int descriptor = -1;  // HDF5's own or the object's, so it is valid while a dataset of the file is open
  std::optional<FileObject> object;
  Remote remote;
  bool writable = false;
};

// Each fills in its result, or returns why only HDF5 can serve the dataset.
Obstacle locate(const Hdf5& hdf5, Id dataset, Location& location);
Obstacle identify_file(const Hdf5& hdf5, Id dataset, bool parallel, FileIdentity& identity);
// All but the source, the address and the name. Of a virtual dataset, only the type and the fill value.
Obstacle describe_dataset(const Hdf5& hdf5, Id dataset, StoredArray& description);
// Of a dataset of strings of variable length, as an array of references to them. False for any other type.
bool describe_strings(const Hdf5& hdf5, Id dataset, StoredArray& description);
// As `describe_dataset`, for a dataset of a file that MPI-IO has open as `descriptor`.
Obstacle describe_parallel_dataset(const Hdf5& hdf5, int descriptor, StoredArray& description);

// Only the shape and the largest shape. Asking a virtual dataset with no limit opens the files behind it.
Obstacle describe_shape(const Hdf5& hdf5, Id dataset, StoredArray& description);
bool has_shape(const Hdf5& hdf5, Id dataset, const StoredArray& described);

// Empty if it has none. For a dataset that was opened by reference, HDF5 searches the whole file.
std::string dataset_name(const Hdf5& hdf5, Id dataset);

// The file that now has the name which it was opened by: good enough for a message. Empty if there is none.
std::string given_path(const Hdf5& hdf5, Id dataset);

// Without the filter, HDF5 would fail, and so must the read.
bool has_filters(const Hdf5& hdf5, const StoredArray& array);

// The type's values must hold no pointers.
Obstacle check_type(const Hdf5& hdf5, Id type);

}  // namespace sds
