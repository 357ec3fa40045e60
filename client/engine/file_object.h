// The Python object through which h5py reads a file.
#pragma once

#include <optional>

#include "client/engine/hdf5.h"

namespace sds {

// Valid while a dataset of its file is open. Each method takes the GIL, as h5py's driver does.
class FileObject {
 public:
  // Nothing if the file has another driver. Needs a Quiet.
  static std::optional<FileObject> of(const Hdf5& hdf5, Id file);

  // -1 unless it is open, and its bytes are surely just those of a local file.
  int descriptor() const;
  // Whether it gives the same bytes for as long as it is open, or keeps what it has fetched in any case.
  bool is_fixed() const;
  // For a RemoteObject. Null unless it stands for one.
  void* reader() const;

 private:
  explicit FileObject(void* object) : object_(object) {}

  void* object_;
};

// The same for a file that libnetcdf has opened by its URL, in a program that has a Python. It lasts forever.
void* reader_of_url(const Hdf5& hdf5, Id file);

}  // namespace sds
