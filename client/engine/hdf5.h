// The caller's own HDF5, called through dlsym. The engine is built without HDF5's headers, and uses only
// functions and constants that are the same from 1.10 to 2.x. It uses none of the library's variables: an
// executable may hold the live copy of those.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstdio>

#include "client/shim/call.h"

namespace sds {
namespace h5 {

constexpr Id kDefault = 0;      // H5P_DEFAULT, H5E_DEFAULT
constexpr Id kWholeSpace = 0;   // H5S_ALL
constexpr Id kPackedSpace = 1;  // H5S_BLOCK

enum IdKind { kTypeId = 3, kSpaceId = 4, kDatasetId = 5 };
enum SelectionKind { kNone = 0, kPoints = 1, kHyperslabs = 2, kAll = 3 };
enum TypeClass { kString = 3, kCompound = 6, kReference = 7, kVariableLength = 9, kArray = 10 };
enum StorageLayout { kCompact = 0, kChunked = 2, kVirtual = 3 };
enum Intent : unsigned { kReadWrite = 0x01, kSwmr = 0x60 };
enum Padding { kNullTerminated = 0, kSpacePadded = 2 };
constexpr int kFillNever = 1;
constexpr int kFillUndefined = 0;
constexpr int kNullSpace = 2;
constexpr int kLastAvailable = 1;
constexpr int kCollective = 1;
constexpr unsigned kBasicInfo = 1;
constexpr int kObjectReference = 0;
constexpr unsigned kDatasets = 2;  // H5F_OBJ_DATASET
constexpr unsigned kReadOnly = 0;
constexpr uint8_t kEncodedFileAccess[] = {0, 4, 0};  // a list with nothing set; its class is a variable
constexpr uint8_t kEncodedTransfer[] = {0, 7, 0};
constexpr int kSelectSet = 0;
constexpr int kSelectOr = 1;

// How every version of H5O_info_t begins. In a native file, the later versions' token is the address.
struct ObjectInfo {
  unsigned long file_number;
  uint64_t address;
  char rest[256];
};

struct ConversionData {
  int command;
  int needs_background;
};

using ScatterSource = int (*)(const void** data, size_t* bytes, void* context);
using PropertyCallback = int (*)(const char* name, size_t size, void* value);

}  // namespace h5

// clang-format off
#define SDS_HDF5_REQUIRED(X) \
  X(int, H5free_memory, void*) \
  X(int, H5get_libversion, unsigned*, unsigned*, unsigned*) \
  X(int, H5Dflush, Id) \
  X(Id, H5Dopen2, Id, const char*, Id) \
  X(int, H5Pget_object_flush_cb, Id, void**, void**) \
  X(int, H5Pget_virtual_count, Id, size_t*) \
  X(ssize_t, H5Pget_virtual_dsetname, Id, size_t, char*, size_t) \
  X(ssize_t, H5Pget_virtual_filename, Id, size_t, char*, size_t) \
  X(int, H5Pget_virtual_printf_gap, Id, uint64_t*) \
  X(Id, H5Pget_virtual_srcspace, Id, size_t) \
  X(int, H5Pget_virtual_view, Id, int*) \
  X(Id, H5Pget_virtual_vspace, Id, size_t) \
  X(int, H5Dgather, Id, const void*, Id, size_t, void*, void*, void*) \
  X(Id, H5Dget_access_plist, Id) \
  X(Id, H5Dget_create_plist, Id) \
  X(Id, H5Dget_space, Id) \
  X(uint64_t, H5Dget_storage_size, Id) \
  X(Id, H5Dget_type, Id) \
  X(int, H5Dread, Id, Id, Id, Id, Id, void*) \
  X(int, H5Dscatter, h5::ScatterSource, void*, Id, Id, void*) \
  X(int, H5Eauto_is_v2, Id, unsigned*) \
  X(int, H5Eclear2, Id) \
  X(int, H5Eget_auto2, Id, void**, void**) \
  X(Id, H5Eget_current_stack, void) \
  X(int, H5Eset_auto2, Id, void*, void*) \
  X(int, H5Eset_current_stack, Id) \
  X(Id, H5Fget_access_plist, Id) \
  X(Id, H5Fopen, const char*, unsigned, Id) \
  X(int, H5Fget_filesize, Id, uint64_t*) \
  X(int, H5Fget_intent, Id, unsigned*) \
  X(ssize_t, H5Fget_name, Id, char*, size_t) \
  X(ssize_t, H5Fget_obj_ids, Id, unsigned, size_t, Id*) \
  X(int, H5Fget_vfd_handle, Id, Id, void**) \
  X(int, H5Idec_ref, Id) \
  X(Id, H5Iget_file_id, Id) \
  X(ssize_t, H5Iget_name, Id, char*, size_t) \
  X(int, H5Iget_type, Id) \
  X(Id, H5Pdecode, const void*) \
  X(size_t, H5Pget_buffer, Id, void**, void**) \
  X(int, H5Pget_chunk, Id, int, uint64_t*) \
  X(int, H5Pget_chunk_cache, Id, size_t*, size_t*, double*) \
  X(int, H5Pget_chunk_opts, Id, unsigned*) \
  X(ssize_t, H5Pget_data_transform, Id, char*, size_t) \
  X(Id, H5Pget_driver, Id) \
  X(void*, H5Pget_driver_info, Id) \
  X(int, H5Pget_external_count, Id) \
  X(int, H5Pget_filter2, Id, unsigned, unsigned*, size_t*, unsigned*, size_t, char*, unsigned*) \
  X(int, H5Pfill_value_defined, Id, int*) \
  X(int, H5Pget_fill_time, Id, int*) \
  X(int, H5Pget_fill_value, Id, Id, void*) \
  X(int, H5Pget_layout, Id) \
  X(int, H5Pget_nfilters, Id) \
  X(int, H5Pget_type_conv_cb, Id, void**, void**) \
  X(int, H5Pget_vlen_mem_manager, Id, void**, void**, void**, void**) \
  X(int, H5Pinsert2, Id, const char*, size_t, void*, void*, void*, void*, void*, void*, h5::PropertyCallback) \
  X(int, H5Pset_data_transform, Id, const char*) \
  X(int, H5Pset_fapl_sec2, Id) \
  X(Id, H5Screate_simple, int, const uint64_t*, const uint64_t*) \
  X(int, H5Sget_regular_hyperslab, Id, uint64_t*, uint64_t*, uint64_t*, uint64_t*) \
  X(int, H5Sget_select_bounds, Id, uint64_t*, uint64_t*) \
  X(int, H5Sget_select_elem_pointlist, Id, uint64_t, uint64_t, uint64_t*) \
  X(int, H5Sget_select_hyper_blocklist, Id, uint64_t, uint64_t, uint64_t*) \
  X(int64_t, H5Sget_select_hyper_nblocks, Id) \
  X(int64_t, H5Sget_select_npoints, Id) \
  X(int, H5Sget_select_type, Id) \
  X(int, H5Sget_simple_extent_dims, Id, uint64_t*, uint64_t*) \
  X(int64_t, H5Sget_simple_extent_npoints, Id) \
  X(int, H5Sget_simple_extent_type, Id) \
  X(int, H5Sis_regular_hyperslab, Id) \
  X(int, H5Sselect_hyperslab, Id, int, const uint64_t*, const uint64_t*, const uint64_t*, const uint64_t*) \
  X(int, H5Sselect_none, Id) \
  X(int, H5Tconvert, Id, Id, size_t, void*, void*, Id) \
  X(Id, H5Tcopy, Id) \
  X(int, H5Tequal, Id, Id) \
  X(void*, H5Tfind, Id, Id, h5::ConversionData**) \
  X(int, H5Tget_class, Id) \
  X(int, H5Tget_cset, Id) \
  X(int, H5Tget_member_index, Id, const char*) \
  X(char*, H5Tget_member_name, Id, unsigned) \
  X(size_t, H5Tget_member_offset, Id, unsigned) \
  X(Id, H5Tget_member_type, Id, unsigned) \
  X(int, H5Tget_nmembers, Id) \
  X(size_t, H5Tget_size, Id) \
  X(int, H5Tget_strpad, Id) \
  X(Id, H5Tget_super, Id) \
  X(int, H5Tis_variable_str, Id) \
  X(int, H5Tset_size, Id, size_t) \
  X(int, H5Zfilter_avail, int)

// Null where the version or the build lacks them.
#define SDS_HDF5_OPTIONAL(X) \
  X(int, H5Dget_chunk_storage_size, Id, const uint64_t*, uint64_t*) \
  X(int, H5Dread_chunk, Id, Id, const uint64_t*, uint32_t*, void*) \
  X(int, H5Dread_chunk2, Id, Id, const uint64_t*, uint32_t*, void*, size_t*) \
  X(int, H5Eget_auto1, void**, void**) \
  X(int, H5Eset_auto1, void*, void*) \
  X(int, H5Fget_mpi_atomicity, Id, void*) \
  X(int, H5Oget_info, Id, h5::ObjectInfo*) \
  X(int, H5Oget_info2, Id, h5::ObjectInfo*, unsigned) \
  X(int, H5Oget_info3, Id, h5::ObjectInfo*, unsigned) \
  X(int, H5Pget_dxpl_mpio, Id, int*) \
  X(int, H5Pget_page_buffer_size, Id, size_t*, unsigned*, unsigned*) \
  X(ssize_t, H5Pget_virtual_prefix, Id, char*, size_t) \
  X(int, H5Pset_file_locking, Id, unsigned, unsigned) \
  X(int, H5Rcreate, uint64_t*, Id, const char*, int, Id) \
  X(Id, H5Rdereference2, Id, Id, int, const uint64_t*) \
  X(ssize_t, H5VLget_connector_name, Id, char*, size_t)
// clang-format on

// Lives as long as the process. Nothing may call it while holding the core's lock: a thread-safe HDF5 has a
// lock of its own, and its callbacks may read datasets.
class Hdf5 {
 public:
  static Hdf5& of(void* library);

#define SDS_DECLARE(Result, name, ...) \
  Result (*name)(__VA_ARGS__) = nullptr;  // NOLINT(bugprone-macro-parentheses)
  SDS_HDF5_REQUIRED(SDS_DECLARE)
  SDS_HDF5_OPTIONAL(SDS_DECLARE)
#undef SDS_DECLARE

  void* const library;  // as a Call has it

  bool supported() const { return version_ >= 110; }
  bool has_packed_space() const { return version_ >= 113; }

  // After H5close the library hands out the same identifiers and file numbers again. They are unique within
  // one epoch, and no two libraries share an epoch. 0 until `begin_epoch`, and again after H5close.
  uint64_t epoch() const { return epoch_.load(std::memory_order_relaxed); }
  uint64_t begin_epoch(Id any_dataset);

 private:
  explicit Hdf5(void* library);

  Hdf5* next_ = nullptr;
  unsigned version_ = 0;  // 100 times the major plus the minor; 0 if a required function is missing
  std::atomic<uint64_t> epoch_ = 0;
};

// An identifier that the engine opened.
class Owned {
 public:
  Owned(const Hdf5& hdf5, Id id) : hdf5_(hdf5), id_(id) {}
  Owned(const Owned&) = delete;
  ~Owned() {
    if (id_ >= 0) hdf5_.H5Idec_ref(id_);
  }
  operator Id() const { return id_; }

 private:
  const Hdf5& hdf5_;
  Id id_;
};

// While it lives, a call that fails prints nothing, and afterwards it has left nothing on the error stack.
class Quiet {
 public:
  explicit Quiet(const Hdf5& hdf5);
  Quiet(const Quiet&) = delete;
  ~Quiet();

 private:
  const Hdf5& hdf5_;
  unsigned modern_ = 1;
  void* handler_ = nullptr;
  void* handler_data_ = nullptr;
};

}  // namespace sds
