#include "client/engine/virtual_dataset.h"

#include <unistd.h>

#include <climits>

#include "core/src/original/mapped_files.h"
#include "core/src/os/file.h"

namespace sds {
namespace {

constexpr size_t kMaxMappings = 1 << 14;  // each takes a share of the memory for traces
constexpr uint64_t kEndless = uint64_t{1} << 60;

std::string folder_of(const std::string& path) { return path.substr(0, path.rfind('/')); }

// False unless it is one regular hyperslab, or all, which leaves `ranges` empty.
bool read_ranges(const Hdf5& hdf5, Id space, std::vector<Range>& ranges, int& unlimited,
                 uint64_t& unlimited_block) {
  const int kind = hdf5.H5Sget_select_type(space);
  if (kind == h5::kAll) return true;
  uint64_t start[kMaxRank];
  uint64_t stride[kMaxRank];
  uint64_t count[kMaxRank];
  uint64_t block[kMaxRank];
  if (kind != h5::kHyperslabs || hdf5.H5Sis_regular_hyperslab(space) <= 0 ||
      hdf5.H5Sget_regular_hyperslab(space, start, stride, count, block) < 0)
    return false;
  for (int a = 0, rank = hdf5.H5Sget_simple_extent_dims(space, nullptr, nullptr); a < rank; ++a) {
    if (count[a] == kUnlimitedExtent || block[a] == kUnlimitedExtent) {
      unlimited = a;
      unlimited_block = block[a];
      block[a] == kUnlimitedExtent ? block[a] = kEndless
                                   : count[a] = kEndless / std::max<uint64_t>(1, stride[a]);
    }
    if (count[a] == 0 || block[a] == 0 || (count[a] > 1 && stride[a] < block[a])) return false;
    ranges.push_back(Range::hyperslab(start[a], stride[a], count[a], block[a]));
  }
  return !ranges.empty();
}

std::string name_by(ssize_t (*get)(Id, size_t, char*, size_t), Id creation, size_t index) {
  char name[PATH_MAX] = {};
  const ssize_t length = get(creation, index, name, sizeof name);
  return length > 0 && length < PATH_MAX ? name : "";
}

// A name has %b for the number of a block, and %% for a percent sign.
std::string with_number(const std::string& pattern, uint64_t number) {
  std::string name;
  for (size_t i = 0; i < pattern.size(); ++i)
    name += pattern[i] != '%' ? pattern.substr(i, 1) : pattern[++i] == 'b' ? std::to_string(number) : "%";
  return name;
}

struct Declared {
  Mapping mapping;
  uint64_t unlimited_block = 0;
};

std::optional<std::vector<Declared>> read_mappings(const Hdf5& hdf5, Id creation) {
  size_t count = 0;
  if (hdf5.H5Pget_virtual_count(creation, &count) < 0 || count == 0 || count > kMaxMappings)
    return std::nullopt;
  std::vector<Declared> all(count);
  for (size_t i = 0; i < count; ++i) {
    Mapping& mapping = all[i].mapping;
    mapping.file = name_by(hdf5.H5Pget_virtual_filename, creation, i);
    mapping.dataset = name_by(hdf5.H5Pget_virtual_dsetname, creation, i);
    const Owned target(hdf5, hdf5.H5Pget_virtual_vspace(creation, i));
    const Owned source(hdf5, hdf5.H5Pget_virtual_srcspace(creation, i));
    uint64_t unused = 0;
    if (mapping.file.empty() || mapping.dataset.empty() ||
        !read_ranges(hdf5, target, mapping.target, mapping.target_unlimited, all[i].unlimited_block) ||
        !read_ranges(hdf5, source, mapping.source, mapping.source_unlimited, unused))
      return std::nullopt;
    // Its extent is as it was declared, which may be less than the dataset's is now.
    uint64_t extent[kMaxRank];
    for (int a = 0,
             rank = mapping.target.empty() ? hdf5.H5Sget_simple_extent_dims(target, extent, nullptr) : 0;
         a < rank; ++a)
      mapping.target.push_back(Range::dense(0, extent[a]));
  }
  return all;
}

bool is_unlimited(const Declared& declared) { return declared.mapping.target_unlimited >= 0; }

// Ends each at the shape, and makes one mapping of each block that has a source of its own.
bool expand(const std::vector<Declared>& all, const Dims& shape, std::vector<Mapping>& mappings) {
  const bool sets_the_shape = all.size() == 1;
  for (auto [mapping, block] : all) {
    if (mapping.target.size() != shape.size()) return false;
    const int axis = mapping.target_unlimited;
    if (axis >= 0) mapping.target[axis].length = mapping.target[axis].count_below(shape[axis]);
    const bool numbered = axis >= 0 && mapping.source_unlimited < 0;
    if (numbered && mapping.target[axis].length % block != 0) return false;
    for (uint64_t number = 0; number < (numbered ? mapping.target[axis].length / block : 1); ++number) {
      if (mappings.size() == kMaxMappings) return false;
      Mapping& added = mappings.emplace_back(mapping);
      added.file = with_number(mapping.file, number);
      added.dataset = with_number(mapping.dataset, number);
      if (!numbered) continue;
      added.target[axis] = Range::dense(mapping.target[axis].at(number * block), block);
      added.target_unlimited = -1;
      added.numbered = true;
      added.follows = sets_the_shape ? 0 : number;
    }
  }
  return !mappings.empty();
}

bool has_default_view(const Hdf5& hdf5, Id dataset) {
  const Owned access(hdf5, hdf5.H5Dget_access_plist(dataset));
  int view = 0;
  uint64_t gap = 1;
  return hdf5.H5Pget_virtual_view(access, &view) >= 0 && hdf5.H5Pget_virtual_printf_gap(access, &gap) >= 0 &&
         view == h5::kLastAvailable && gap == 0;
}

// Costs are estimated as if the whole were stored like its first source.
void take_chunks_of_first(const Hdf5& hdf5, Id dataset, const Mapping& first, Array& description) {
  const std::string name = description.file_of(first);
  const MappedFiles files({&name, 1}, description.mapped.folders);
  const auto array = files.paths[0].empty() || files.obstacle() != Fallback::SERVED
                         ? std::nullopt
                         : describe_mapped_dataset(hdf5, dataset, files.paths[0], first.dataset);
  if (!array || array->chunk.empty()) return;
  const size_t rank = description.shape.size();
  for (size_t a = 0; a < rank; ++a) {
    const size_t from_end = rank - a;
    description.chunk.push_back(from_end <= array->chunk.size() ? array->chunk[array->chunk.size() - from_end]
                                                                : 1);
  }
  description.filters = array->filters;
  description.chunk_cache_bytes = array->chunk_cache_bytes;
  description.stored_bytes =
      std::min<double>(product(description.shape) * description.element_bytes,
                       1.0 * array->source.size * product(description.shape) / product(array->shape));
}

}  // namespace

std::vector<std::string> search_folders(const Hdf5& hdf5, Id dataset, const Source& source) {
  char working[PATH_MAX];
  char given[PATH_MAX] = {};
  char prefix[PATH_MAX] = {};
  struct stat status {};
  // HDF5 remembers the folder that the file's name led to when it was opened.
  if (getcwd(working, sizeof working) == nullptr || hdf5.H5Fget_name(dataset, given, sizeof given) <= 0 ||
      stat(given, &status) != 0 || !source.has_status(status) || hdf5.H5Pget_virtual_prefix == nullptr ||
      hdf5.H5Pget_virtual_prefix(Owned(hdf5, hdf5.H5Dget_access_plist(dataset)), prefix, sizeof prefix) < 0)
    return {};
  const auto absolute = [&](std::string_view path) {
    return path.starts_with('/') ? std::string(path) : std::string(working) + "/" + std::string(path);
  };
  std::vector<std::string> folders;
  const auto add = [&](const std::string& folder) {
    if (std::find(folders.begin(), folders.end(), folder) == folders.end()) folders.push_back(folder);
  };
  const char* variable = std::getenv("HDF5_VDS_PREFIX");
  for (const std::string_view folder : split(variable != nullptr ? variable : "", ':')) add(absolute(folder));
  if (prefix[0] != '\0') add(absolute(prefix));
  for (const std::string& folder : {folder_of(absolute(given)), std::string(working), folder_of(source.path)})
    add(folder);
  return folders;
}

bool is_mapped_as_before(const Hdf5& hdf5, Id dataset, const Array& before) {
  return has_default_view(hdf5, dataset) &&
         search_folders(hdf5, dataset, before.source) == before.mapped.folders &&
         has_shape(hdf5, dataset, before);
}

std::optional<Array> describe_mapped_dataset(const Hdf5& hdf5, Id virtual_dataset, const std::string& path,
                                             const std::string& name) {
  const Owned access(hdf5, hdf5.H5Fget_access_plist(Owned(hdf5, hdf5.H5Iget_file_id(virtual_dataset))));
  const Owned file(hdf5, hdf5.H5Fopen(path.c_str(), h5::kReadOnly, access));
  const Owned dataset(hdf5, hdf5.H5Dopen2(file, name.c_str(), h5::kDefault));
  Location location{};
  FileIdentity identity;
  Array array;
  if (locate(hdf5, dataset, location) != Fallback::SERVED ||
      identify_file(hdf5, dataset, false, identity) != Fallback::SERVED || identity.writable ||
      describe_dataset(hdf5, dataset, array) != Fallback::SERVED || !array.storage ||
      !has_filters(hdf5, array) ||
      hdf5.H5Tequal(Owned(hdf5, hdf5.H5Dget_type(dataset)), Owned(hdf5, hdf5.H5Dget_type(virtual_dataset))) <=
          0)
    return std::nullopt;
  array.source = identity.source;
  array.address = location.address;
  ArrayStorage storage = *array.storage;
  storage.has_no_library = true;
  array.storage = std::make_shared<const ArrayStorage>(std::move(storage));
  return array;
}

Fallback describe_virtual_dataset(const Hdf5& hdf5, Id dataset, bool has_asked_for_shape,
                                  Array& description) {
  const Owned creation(hdf5, hdf5.H5Dget_create_plist(dataset));
  const auto declared = read_mappings(hdf5, creation);
  if (!declared || !description.members.empty() || description.mapped.folders.empty() ||
      (std::any_of(declared->begin(), declared->end(), is_unlimited) &&
       !(has_asked_for_shape && has_default_view(hdf5, dataset))))
    return Fallback::VIRTUAL_DATASET;
  if (const Fallback reason = describe_shape(hdf5, dataset, description); reason != Fallback::SERVED)
    return reason;
  ArrayStorage storage{
      {}, fill_value_of(hdf5, creation, Owned(hdf5, hdf5.H5Dget_type(dataset)), description.element_bytes)};
  if (!expand(*declared, description.shape, storage.mappings)) return Fallback::VIRTUAL_DATASET;
  take_chunks_of_first(hdf5, dataset, storage.mappings[0], description);
  description.storage = std::make_shared<const ArrayStorage>(std::move(storage));
  return Fallback::SERVED;
}

}  // namespace sds
