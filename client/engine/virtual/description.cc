#include "client/engine/virtual/description.h"

#include <unistd.h>

#include <climits>

#include "core/src/virtual/mapped_files.h"

namespace sds {
namespace {

std::string folder_of(const std::string& path) { return path.substr(0, path.rfind('/')); }

// Nothing unless it is one regular hyperslab, or all, for which the result has no axes.
std::optional<DeclaredMapping::Hyperslab> hyperslab_of(const Hdf5& hdf5, Id space) {
  DeclaredMapping::Hyperslab axes;
  const int kind = hdf5.H5Sget_select_type(space);
  if (kind == h5::kAll) return axes;
  uint64_t start[kMaxRank];
  uint64_t stride[kMaxRank];
  uint64_t count[kMaxRank];
  uint64_t block[kMaxRank];
  if (kind != h5::kHyperslabs || hdf5.H5Sis_regular_hyperslab(space) <= 0 ||
      hdf5.H5Sget_regular_hyperslab(space, start, stride, count, block) < 0)
    return std::nullopt;
  for (int a = 0, rank = hdf5.H5Sget_simple_extent_dims(space, nullptr, nullptr); a < rank; ++a)
    axes.push_back({start[a], stride[a], count[a], block[a]});
  return axes;
}

std::string name_by(ssize_t (*get)(Id, size_t, char*, size_t), Id creation, size_t index) {
  char name[PATH_MAX] = {};
  const ssize_t length = get(creation, index, name, sizeof name);
  return length > 0 && length < PATH_MAX ? name : "";
}

// Empty if one is not understood.
std::vector<DeclaredMapping> read_mappings(const Hdf5& hdf5, Id dataset) {
  const Owned creation(hdf5, hdf5.H5Dget_create_plist(dataset));
  size_t count = 0;
  if (hdf5.H5Pget_virtual_count(creation, &count) < 0 || count > kMaxMappings) return {};
  std::vector<DeclaredMapping> all;
  for (size_t i = 0; i < count; ++i) {
    const Owned target_space(hdf5, hdf5.H5Pget_virtual_vspace(creation, i));
    const auto target = hyperslab_of(hdf5, target_space);
    const auto source = hyperslab_of(hdf5, Owned(hdf5, hdf5.H5Pget_virtual_srcspace(creation, i)));
    if (!target || !source) return {};
    DeclaredMapping& added = all.emplace_back(
        DeclaredMapping{name_by(hdf5.H5Pget_virtual_filename, creation, i),
                        name_by(hdf5.H5Pget_virtual_dsetname, creation, i), *target, *source});
    if (added.file.empty() || added.dataset.empty()) return {};
    // Its extent is as it was declared, which may be less than the dataset's is now.
    uint64_t extent[kMaxRank];
    for (int a = 0,
             rank = target->empty() ? hdf5.H5Sget_simple_extent_dims(target_space, extent, nullptr) : 0;
         a < rank; ++a)
      added.target.push_back({0, 1, 1, extent[a]});
  }
  return all;
}

bool is_unlimited(const DeclaredMapping& declared) {
  return std::ranges::any_of(declared.target,
                             [](auto& axis) { return std::ranges::count(axis, kUnlimitedExtent) > 0; });
}

bool has_default_view(const Hdf5& hdf5, Id dataset) {
  const Owned access(hdf5, hdf5.H5Dget_access_plist(dataset));
  int view = 0;
  uint64_t gap = 1;
  return hdf5.H5Pget_virtual_view(access, &view) >= 0 && hdf5.H5Pget_virtual_printf_gap(access, &gap) >= 0 &&
         view == h5::kLastAvailable && gap == 0;
}

void take_chunks_of_first(const Hdf5& hdf5, Id dataset, const Mapping& first, StoredArray& description) {
  const MappedFiles files({&first.file_in(description), 1}, description.mapped.folders);
  const auto array = files.paths[0].empty() || files.obstacle()
                         ? std::nullopt
                         : describe_mapped_dataset(hdf5, dataset, files.paths[0], first.dataset);
  if (!array || array->chunk.empty()) return;
  take_chunks_from(*array, description);
  description.stored_bytes =
      std::min<double>(product(description.shape) * description.element_bytes,
                       1.0 * array->source.size * product(description.shape) / product(array->shape));
}

// Where HDF5 would search for its files now. Empty if that cannot be told.
std::vector<std::string> folders_of(const Hdf5& hdf5, Id dataset, const Source& source) {
  char working[PATH_MAX];
  char given[PATH_MAX] = {};
  char prefix[PATH_MAX] = {};
  struct stat status {};
  // HDF5 remembers the folder that had the file when it was opened.
  if (getcwd(working, sizeof working) == nullptr || hdf5.H5Fget_name(dataset, given, sizeof given) <= 0 ||
      stat(given, &status) != 0 || !source.has_status(status) || hdf5.H5Pget_virtual_prefix == nullptr ||
      hdf5.H5Pget_virtual_prefix(Owned(hdf5, hdf5.H5Dget_access_plist(dataset)), prefix, sizeof prefix) < 0)
    return {};
  const std::string others[] = {folder_of(given[0] == '/' ? given : std::string(working) + "/" + given),
                                working, folder_of(source.path)};
  return search_folders(prefix, others, working);
}

}  // namespace

bool is_mapped_as_before(const Hdf5& hdf5, Id dataset, const StoredArray& before) {
  return has_default_view(hdf5, dataset) &&
         folders_of(hdf5, dataset, before.source) == before.mapped.folders &&
         has_shape(hdf5, dataset, before);
}

std::optional<StoredArray> describe_mapped_dataset(const Hdf5& hdf5, Id virtual_dataset,
                                                   const std::string& path, const std::string& name) {
  const Owned access(hdf5, hdf5.H5Fget_access_plist(Owned(hdf5, hdf5.H5Iget_file_id(virtual_dataset))));
  const Owned file(hdf5, hdf5.H5Fopen(path.c_str(), h5::kReadOnly, access));
  const Owned dataset(hdf5, hdf5.H5Dopen2(file, name.c_str(), h5::kDefault));
  Location location{};
  FileIdentity identity;
  StoredArray array;
  if (locate(hdf5, dataset, location) || identify_file(hdf5, dataset, false, identity) || identity.writable ||
      describe_dataset(hdf5, dataset, array) || array.needs_library || !has_filters(hdf5, array) ||
      hdf5.H5Tequal(Owned(hdf5, hdf5.H5Dget_type(dataset)), Owned(hdf5, hdf5.H5Dget_type(virtual_dataset))) <=
          0)
    return std::nullopt;
  array.source = identity.source;
  array.address = location.address;
  return array;
}

std::vector<Mapping> describe_virtual_dataset(const Hdf5& hdf5, Id dataset, bool has_asked_for_shape,
                                              StoredArray& description) {
  description.mapped.folders = folders_of(hdf5, dataset, description.source);
  const std::vector<DeclaredMapping> declared = read_mappings(hdf5, dataset);
  if (declared.empty() || !description.members.empty() || description.mapped.folders.empty() ||
      (std::ranges::any_of(declared, is_unlimited) &&
       !(has_asked_for_shape && has_default_view(hdf5, dataset))) ||
      describe_shape(hdf5, dataset, description))
    return {};
  std::vector<Mapping> mappings = expand(declared, description.shape);
  if (!mappings.empty()) take_chunks_of_first(hdf5, dataset, mappings[0], description);
  return mappings;
}

}  // namespace sds
