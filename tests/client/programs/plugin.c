// A library that is loaded locally with its HDF5. Its read is a tail call, which returns straight to the
// loader.
#include "series.h"

hid_t open_plugin_data(const char* path) { return open_data(path); }

herr_t read_all(hid_t dataset, float* values) {
  return H5Dread(dataset, H5T_NATIVE_FLOAT, H5S_ALL, H5S_ALL, H5P_DEFAULT, values);
}
