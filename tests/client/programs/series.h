// Reading from a source made by support.data.write_maps.
#pragma once

#include <hdf5.h>
#include <stdio.h>

#include "digest.h"

enum { kSteps = 40 };

static inline hid_t open_data(const char* path) {
  const hid_t file = H5Fopen(path, H5F_ACC_RDONLY, H5P_DEFAULT);
  const hid_t dataset = H5Dopen2(file, "data", H5P_DEFAULT);
  H5Fclose(file);
  return dataset;
}

static inline hid_t series_space(hid_t dataset, hsize_t y, hsize_t x) {
  const hid_t space = H5Dget_space(dataset);
  H5Sselect_hyperslab(space, H5S_SELECT_SET, (hsize_t[]){0, y, x}, NULL, (hsize_t[]){kSteps, 1, 1}, NULL);
  return space;
}

static inline hid_t series_memory(void) { return H5Screate_simple(1, (hsize_t[]){kSteps}, NULL); }

// 0 if the read failed.
static inline unsigned long read_series(hid_t dataset, hsize_t y, hsize_t x, hid_t transfer) {
  float values[kSteps];
  const hid_t file = series_space(dataset, y, x), memory = series_memory();
  const herr_t status = H5Dread(dataset, H5T_NATIVE_FLOAT, memory, file, transfer, values);
  H5Sclose(file);
  H5Sclose(memory);
  return status < 0 ? 0 : digest(values, sizeof values);
}
