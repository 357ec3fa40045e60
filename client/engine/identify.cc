#include "client/engine/identify.h"

#include <unistd.h>

#include <climits>
#include <cstring>
#include <memory>

#include "client/engine/members.h"
#include "core/src/os/descriptors.h"
#include "core/src/os/file.h"
#include "core/src/parsers/hdf5/global_heap.h"
#include "core/src/storage/remote_object.h"

namespace sds {
namespace {

std::string path_of(int descriptor) { return link_target("/proc/self/fd/" + std::to_string(descriptor)); }

std::string_view last_component(std::string_view path) { return path.substr(path.rfind('/') + 1); }

// MPI-IO does not show its descriptor, so search for it among those of the process. The name that HDF5 was
// given may be another file's by now, so only its last component counts, and only if a single open file has
// that.
int find_mpi_descriptor(const Hdf5& hdf5, Id file) {
  char given[PATH_MAX] = {};
  struct stat named {};
  if (hdf5.H5Fget_name(file, given, sizeof given) <= 0 || lstat(given, &named) != 0) return -1;
  const std::string name(last_component(given));
  int found = -1;
  for (const int descriptor : open_descriptors()) {
    const std::string path = path_of(descriptor);
    if (last_component(path) != name && last_component(path) != name + " (deleted)") continue;
    struct stat open {};
    if (fstat(descriptor, &open) != 0 || open.st_ino != named.st_ino || open.st_dev != named.st_dev)
      return -1;
    found = descriptor;
  }
  return found;
}

bool is_parallel(const Hdf5& hdf5, Id file) {
  uint64_t atomic = 0;
  return hdf5.H5Fget_mpi_atomicity(file, &atomic) >= 0;
}

// H5Dflush leaves a page buffer as it is, and would call the program back.
bool can_flush_unnoticed(const Hdf5& hdf5, Id file) {
  const Owned access(hdf5, hdf5.H5Fget_access_plist(file));
  size_t page_buffer_bytes = 0;
  void* callback = nullptr;
  if (hdf5.H5Pget_page_buffer_size != nullptr)
    hdf5.H5Pget_page_buffer_size(access, &page_buffer_bytes, nullptr, nullptr);
  return hdf5.H5Pget_object_flush_cb(access, &callback, nullptr) >= 0 && callback == nullptr &&
         page_buffer_bytes == 0;
}

// Nothing if the file has another driver than the default.
std::optional<int> find_descriptor(const Hdf5& hdf5, Id file, bool parallel) {
  // H5Fget_access_plist would duplicate the communicator, which is collective.
  if (parallel) return find_mpi_descriptor(hdf5, file);
  const Owned access(hdf5, hdf5.H5Fget_access_plist(file));
  const Id driver = hdf5.H5Pget_driver(access);
  void* handle = nullptr;
  if (driver < 0 || hdf5.H5Pset_fapl_sec2(access) < 0 || hdf5.H5Pget_driver(access) != driver ||
      hdf5.H5Fget_vfd_handle(file, h5::kDefault, &handle) < 0 || handle == nullptr) {
    return std::nullopt;
  }
  return *static_cast<int*>(handle);
}

Obstacle identify_version(const Hdf5& hdf5, Id file, bool parallel, FileIdentity& identity) {
  struct stat status {};
  std::string path = path_of(identity.descriptor);
  if (path.empty() || fstat(identity.descriptor, &status) != 0 || !S_ISREG(status.st_mode))
    return Fallback::UNKNOWN_FILE;
  if (status.st_nlink == 0) return Fallback::SOURCE_CHANGED;
  // HDF5 goes by the size that the file had when it was opened, and fails on what lies beyond.
  if (uint64_t size = 0;
      !identity.writable && !parallel && !identity.object &&
      (hdf5.H5Fget_filesize(file, &size) < 0 || size != static_cast<uint64_t>(status.st_size)))
    return Fallback::SOURCE_CHANGED;
  identity.source = Source::of(std::move(path), status);
  return std::nullopt;
}

void add_filter(const Hdf5& hdf5, Id creation, int index, StoredArray& description) {
  constexpr size_t kMaxParameters = 32;
  unsigned flags = 0;
  size_t count = kMaxParameters;
  unsigned parameters[kMaxParameters] = {};
  description.filters.push_back(
      hdf5.H5Pget_filter2(creation, index, &flags, &count, parameters, 0, nullptr, nullptr));
  std::vector<uint32_t>& all = description.filter_parameters;
  all.push_back(count = std::min(count, kMaxParameters));
  all.insert(all.end(), parameters, parameters + count);
}

// Empty if HDF5 leaves the result alone where nothing was written.
std::string fill_value_of(const Hdf5& hdf5, Id creation, Id type, size_t element_bytes) {
  int time = h5::kFillNever;
  int status = h5::kFillUndefined;
  std::string value(element_bytes, '\0');
  hdf5.H5Pget_fill_time(creation, &time);
  hdf5.H5Pfill_value_defined(creation, &status);
  const bool has_one = time != h5::kFillNever && status > h5::kFillUndefined;
  return has_one && hdf5.H5Pget_fill_value(creation, type, value.data()) >= 0 ? value : "";
}

// With no `type`, it leaves the fill value out.
Obstacle describe_storage(const Hdf5& hdf5, Id dataset, Id type, StoredArray& description) {
  const Owned creation(hdf5, hdf5.H5Dget_create_plist(dataset));
  const int layout = hdf5.H5Pget_layout(creation);
  if (layout < 0) return Fallback::INVALID_CALL;
  description.needs_library = layout == h5::kCompact || layout == h5::kVirtual;
  if (type >= 0 && (layout == h5::kChunked || layout == h5::kVirtual))
    description.fill_value = fill_value_of(hdf5, creation, type, description.element_bytes);
  if (layout == h5::kVirtual) return Fallback::VIRTUAL_DATASET;
  if (hdf5.H5Pget_external_count(creation) != 0) return Fallback::EXTERNAL_STORAGE;
  if (layout != h5::kChunked) return std::nullopt;

  uint64_t chunk[kMaxRank];
  for (int axis = 0, rank = hdf5.H5Pget_chunk(creation, kMaxRank, chunk); axis < rank; ++axis)
    description.chunk.push_back(chunk[axis]);
  for (int i = 0, count = hdf5.H5Pget_nfilters(creation); i < count; ++i)
    add_filter(hdf5, creation, i, description);
  size_t cache_bytes = 0;
  hdf5.H5Pget_chunk_cache(Owned(hdf5, hdf5.H5Dget_access_plist(dataset)), nullptr, &cache_bytes, nullptr);
  description.chunk_cache_bytes = cache_bytes;
  return std::nullopt;
}

}  // namespace

Obstacle locate(const Hdf5& hdf5, Id dataset, Location& location) {
  if (hdf5.H5Iget_type(dataset) != h5::kDatasetId) return Fallback::INVALID_CALL;
  char connector[16] = {};
  if (hdf5.H5VLget_connector_name != nullptr &&
      (hdf5.H5VLget_connector_name(dataset, connector, sizeof connector) < 0 ||
       std::strcmp(connector, "native") != 0)) {
    return Fallback::OTHER_VOL_CONNECTOR;
  }
  if (hdf5.H5Fget_mpi_atomicity != nullptr) {
    const Owned file(hdf5, hdf5.H5Iget_file_id(dataset));
    if (is_parallel(hdf5, file)) {
      location = {static_cast<uint64_t>(Id{file}), 0, true};  // an identifier is as unique as a file number
      const bool found = hdf5.H5Rcreate != nullptr && hdf5.H5Rdereference2 != nullptr &&
                         hdf5.H5Rcreate(&location.address, dataset, ".", h5::kObjectReference, -1) >= 0;
      return found ? Obstacle() : Fallback::UNKNOWN_FILE;
    }
  }
  h5::ObjectInfo info{};
  const auto get_info = hdf5.H5Oget_info3 != nullptr ? hdf5.H5Oget_info3 : hdf5.H5Oget_info2;
  if (get_info == nullptr && hdf5.H5Oget_info == nullptr) return Fallback::OLD_HDF5;
  if ((get_info != nullptr ? get_info(dataset, &info, h5::kBasicInfo) : hdf5.H5Oget_info(dataset, &info)) <
      0) {
    return Fallback::INVALID_CALL;
  }
  location = {info.file_number, info.address};
  return std::nullopt;
}

Obstacle identify_file(const Hdf5& hdf5, Id dataset, bool parallel, FileIdentity& identity) {
  const Owned file(hdf5, hdf5.H5Iget_file_id(dataset));
  unsigned intent = 0;
  if (hdf5.H5Fget_intent(file, &intent) < 0) return Fallback::UNKNOWN_FILE;
  if ((intent & h5::kSwmr) != 0) return Fallback::SWMR;
  identity.writable = (intent & h5::kReadWrite) != 0;
  if (identity.writable && (parallel || !can_flush_unnoticed(hdf5, file))) return Fallback::OPEN_FOR_WRITING;
  if (const std::optional<int> descriptor = find_descriptor(hdf5, file, parallel)) {
    identity.descriptor = *descriptor;
    return identify_version(hdf5, file, parallel, identity);
  }
  if (identity.writable) return Fallback::OTHER_DRIVER;
  identity.object = FileObject::of(hdf5, file);
  if (void* reader = identity.object ? identity.object->reader() : reader_of_url(hdf5, file)) {
    const auto [source, link, refusal] = RemoteObject(reader).identity();
    identity.remote = {reader, link, refusal != Fallback::SERVED ? Obstacle(refusal) : std::nullopt};
    identity.source = source;
    return source.is_known() ? Obstacle() : Fallback::SOURCE_CHANGED;
  }
  identity.descriptor = identity.object ? identity.object->descriptor() : -1;
  if (identity.descriptor < 0 || identify_version(hdf5, file, parallel, identity))
    identity.source.path = given_path(hdf5, dataset);
  return std::nullopt;
}

Obstacle describe_dataset(const Hdf5& hdf5, Id dataset, StoredArray& description) {
  const Owned type(hdf5, hdf5.H5Dget_type(dataset));
  if (const Obstacle obstacle = check_type(hdf5, type)) return obstacle;
  description.element_bytes = hdf5.H5Tget_size(type);
  description.members = members_of(hdf5, type);
  // Before the dataspace: asking a virtual dataset for that opens the files behind it.
  if (const Obstacle obstacle = describe_storage(hdf5, dataset, type, description)) return obstacle;
  return describe_shape(hdf5, dataset, description);
}

bool describe_strings(const Hdf5& hdf5, Id dataset, StoredArray& description) {
  const Owned type(hdf5, hdf5.H5Dget_type(dataset));
  if (hdf5.H5Tget_class(type) != h5::kString) return false;
  description.element_bytes = GlobalHeap::kReferenceBytes;
  return !describe_storage(hdf5, dataset, -1, description) && !describe_shape(hdf5, dataset, description);
}

Obstacle describe_shape(const Hdf5& hdf5, Id dataset, StoredArray& description) {
  const Owned space(hdf5, hdf5.H5Dget_space(dataset));
  uint64_t shape[kMaxRank] = {1};
  uint64_t max_shape[kMaxRank] = {1};
  const int rank = hdf5.H5Sget_simple_extent_dims(space, shape, max_shape);
  if (rank < 0) return Fallback::INVALID_CALL;
  double bytes = description.element_bytes;
  for (int axis = 0; axis < std::max(rank, 1); ++axis) {
    description.shape.push_back(shape[axis]);
    description.max_shape.push_back(max_shape[axis]);
    bytes *= shape[axis];
  }
  if (bytes == 0 || hdf5.H5Sget_simple_extent_type(space) == h5::kNullSpace) return Fallback::EMPTY_DATASET;
  return bytes < kMaxDatasetBytes ? Obstacle() : Fallback::OUT_OF_RESOURCES;
}

bool has_shape(const Hdf5& hdf5, Id dataset, const StoredArray& described) {
  StoredArray now;
  now.element_bytes = described.element_bytes;
  return !describe_shape(hdf5, dataset, now) && now.shape == described.shape;
}

Obstacle describe_parallel_dataset(const Hdf5& hdf5, int descriptor, StoredArray& description) {
  if (Descriptors().has_posix_lock(description.source.inode)) return Fallback::FILE_LOCKED;
  const Owned access(hdf5, hdf5.H5Pdecode(h5::kEncodedFileAccess));
  if (hdf5.H5Pset_fapl_sec2(access) < 0) return Fallback::UNKNOWN_FILE;
  if (hdf5.H5Pset_file_locking != nullptr) hdf5.H5Pset_file_locking(access, 0, 1);  // MPI-IO takes no lock
  const std::string path = "/proc/self/fd/" + std::to_string(descriptor);
  const Owned file(hdf5, hdf5.H5Fopen(path.c_str(), h5::kReadOnly, access));
  const Owned twin(hdf5,
                   hdf5.H5Rdereference2(file, h5::kDefault, h5::kObjectReference, &description.address));
  return twin >= 0 ? describe_dataset(hdf5, twin, description) : Fallback::UNKNOWN_FILE;
}

std::string dataset_name(const Hdf5& hdf5, Id dataset) {
  char name[2048];
  const ssize_t length = hdf5.H5Iget_name(dataset, name, sizeof name);
  return length > 0 && length < static_cast<ssize_t>(sizeof name) ? name : "";
}

std::string given_path(const Hdf5& hdf5, Id dataset) {
  char given[PATH_MAX] = {};
  char real[PATH_MAX];
  const Owned file(hdf5, hdf5.H5Iget_file_id(dataset));
  return hdf5.H5Fget_name(file, given, sizeof given) > 0 && realpath(given, real) != nullptr ? real : "";
}

bool has_filters(const Hdf5& hdf5, const StoredArray& array) {
  return std::all_of(array.filters.begin(), array.filters.end(),
                     [&](uint64_t f) { return hdf5.H5Zfilter_avail(static_cast<int>(f)) > 0; });
}

Obstacle check_type(const Hdf5& hdf5, Id type) {
  switch (hdf5.H5Tget_class(type)) {
    case -1:
      return Fallback::INVALID_CALL;
    case h5::kReference:
      return Fallback::REFERENCE_TYPE;
    case h5::kVariableLength:
      return Fallback::VARIABLE_LENGTH_TYPE;
    case h5::kString:
      return hdf5.H5Tis_variable_str(type) == 0 ? Obstacle() : Fallback::VARIABLE_LENGTH_TYPE;
    case h5::kArray:
      return check_type(hdf5, Owned(hdf5, hdf5.H5Tget_super(type)));
    case h5::kCompound:
      for (int member = 0, count = hdf5.H5Tget_nmembers(type); member < count; ++member) {
        if (const Obstacle obstacle = check_type(hdf5, Owned(hdf5, hdf5.H5Tget_member_type(type, member))))
          return obstacle;
      }
      return std::nullopt;
    default:
      return std::nullopt;
  }
}

}  // namespace sds
