// All that the shim and the engine share about netCDF-3. They are always installed together.
#pragma once

#include <sys/stat.h>

#include <cstddef>
#include <cstdint>

namespace sds {

// The start of NC_Dispatch, in netcdf_dispatch.h: the functions by which libnetcdf handles one file format.
struct NetcdfDispatch {
  int format;
  int version;
  void* create;
  int (*open)(const char* path, int mode, int base_processor, size_t* block_bytes, void* parameters,
              const void* table, int ncid);
  int (*redef)(int ncid);
  void* enddef_and_sync[2];
  int (*abort)(int ncid);
  int (*close)(int ncid, void* memory);
  void* set_fill_to_inq_format_extended[3];
  int (*inq)(int ncid, int* dimensions, int* variables, int* attributes, int* unlimited);
  void* inq_type_to_inq_dimid[3];
  int (*inq_dim)(int ncid, int dimension, char* name, size_t* length);
  void* inq_unlimdim_to_rename_var[12];
  int (*get_vara)(int ncid, int varid, const size_t* start, const size_t* count, void* values, int type);
  int (*put_vara)(int ncid, int varid, const size_t* start, const size_t* count, const void* values,
                  int type);
  int (*get_vars)(int ncid, int varid, const size_t* start, const size_t* count, const ptrdiff_t* stride,
                  void* values, int type);
  void* put_vars_to_put_varm[3];
  // The rest tells of netCDF-4's storage, and may be null.
  int (*inq_var_all)(int ncid, int varid, char* name, int* type, int* rank, int* dimensions, void*, void*,
                     void*, void*, void*, void*, void*, void*, void*, void*, void*, void*, void*);
};

// Reads of one variable that the shim passes on by itself, as even the call into the engine would show.
struct QuickReads {
  uint32_t left = 0;
  uint32_t rank = 0;
  uint64_t shape = 0;  // the key that each must have
};

inline uint64_t shape_key(uint32_t rank, const size_t* count, const ptrdiff_t* stride) {
  constexpr uint64_t kFactor = 1'000'003;
  uint64_t key = 0;
  for (uint32_t axis = 0; axis < rank; ++axis) key = key * kFactor + count[axis];
  for (uint32_t axis = 0; stride != nullptr && axis < rank; ++axis) key = key * kFactor + stride[axis];
  return key;
}

// One opening of a netCDF-3 file. Like libnetcdf's own record of it, it is for one thread at a time.
struct NetcdfFile {
  bool is_reading;  // libnetcdf makes a strided read by a read of each value
  bool is_written;  // so libnetcdf may hold newer data than the file does
  uint32_t variables;
  QuickReads* quick;              // of each variable
  class OpenNetcdfFile* known;    // the engine's record, which owns those; null until the first read
  const NetcdfDispatch* library;  // with libnetcdf's own functions
  double seconds;                 // that its first reads took, as the engine counts them
  int ncid;
  int mode;
  int descriptor;      // libnetcdf's own; -1 if it has none, or that was not found
  struct stat status;  // as it was opened
};

// Any of nc_get_var and its variants. One with a map comes as a call for each run.
struct NetcdfCall {
  int forward() const {
    return stride != nullptr ? file.library->get_vars(file.ncid, varid, start, count, stride, values, type)
                             : file.library->get_vara(file.ncid, varid, start, count, values, type);
  }

  NetcdfFile& file;
  int varid;
  const size_t* start;
  const size_t* count;
  const ptrdiff_t* stride;  // null if the function takes none
  void* values;
  int type;  // in memory; 0 for the variable's own
};

struct NetcdfEntry {
  int (*read)(const NetcdfCall& call);
  void (*before_close)(NetcdfFile& file);
};

constexpr const char* kNetcdfSymbol = "sds_netcdf_entry";

}  // namespace sds
