#include "client/engine/registry.h"

#include "client/engine/chunks.h"
#include "client/engine/virtual/description.h"
#include "core/src/formats/wire.h"
#include "core/src/os/clock.h"
#include "core/src/os/lock.h"

namespace sds {
namespace {

constexpr size_t kEntryBytes = 96;
constexpr double kSlowNameSeconds = 1e-3;

// The name is only a convenience, as the server can find it by the address.
std::string name_if_quick(const Hdf5& hdf5, Id dataset, OpenSource& source) {
  if (source.slow_name_lookups >= 2) return "";
  const double began = now();
  std::string name = dataset_name(hdf5, dataset);
  source.slow_name_lookups += now() - began > kSlowNameSeconds;
  return name;
}

bool is_undescribed_virtual(const StoredArray& array) { return array.needs_library && array.shape.empty(); }

}  // namespace

std::shared_ptr<const Handle> Registry::find(const Hdf5& hdf5, Id dataset) const {
  const Lock lock;
  const auto found = handles_.find({hdf5.epoch(), dataset});
  return found != handles_.end() ? found->second : nullptr;
}

std::shared_ptr<const Handle> Registry::identify(Hdf5& hdf5, Id dataset, Id file_space) {
  const Quiet quiet(hdf5);
  Location location{};
  const Obstacle unlocated = locate(hdf5, dataset, location);
  const uint64_t epoch = unlocated ? 0 : hdf5.begin_epoch(dataset);
  if (epoch == 0) return std::make_shared<Handle>(Handle{unlocated.value_or(Fallback::OUT_OF_RESOURCES)});

  const KnownFile file = file_of(hdf5, dataset, location.parallel, {epoch, location.file_number});
  const auto handle = std::make_shared<Handle>(
      file.source ? dataset_of(hdf5, dataset, file, location, file_space) : Handle{file.refusal});
  std::tie(handle->storage, handle->object, handle->is_fixed, handle->remote, handle->writable,
           handle->location) =
      std::tie(file.storage, file.object, file.is_fixed, file.remote, file.writable, location);
  if (!handle->array) handle->path = file.path;
  const Lock lock;
  path_.charge(kEntryBytes + sizeof(Handle) +
               (handle->mapped ? kEntryBytes + handle->mapped->dataset().mappings.size() : 0));
  return handles_[{epoch, dataset}] = handle;
}

Registry::KnownFile Registry::file_of(const Hdf5& hdf5, Id dataset, bool parallel, const Numbers& key) {
  if (const Lock lock; files_.contains(key) && !files_[key].writable) return files_[key];
  FileIdentity identity;
  KnownFile file{identify_file(hdf5, dataset, parallel, identity),
                 nullptr,
                 std::make_shared<LocalFile>(identity.descriptor),
                 identity.object,
                 identity.object && identity.object->is_fixed(),
                 identity.remote,
                 identity.writable};
  if (!file.refusal) file.source = path_.open(identity.source);
  if (identity.source.is_remote() && file.remote.refusal != Fallback::SHARED_HOME)
    file.path = std::make_shared<const std::string>(identity.source.path);
  else if (!file.source || file.writable)
    file.path =
        std::make_shared<const std::string>(file.source ? identity.source.path : given_path(hdf5, dataset));
  const Lock lock;
  path_.charge(2 * kEntryBytes + (file.path ? kEntryBytes + file.path->size() : 0));
  return files_[key] = file;
}

Handle Registry::dataset_of(const Hdf5& hdf5, Id dataset, const KnownFile& file, const Location& location,
                            Id file_space) {
  const std::tuple key(hdf5.epoch(), location.file_number, location.address);
  const Source& source = file.source->source;
  Handle known;
  if (const Lock lock; datasets_.contains(key) && datasets_[key].array->source == file.source)
    known = datasets_[key];
  if (known.array && !known.array->array.is_virtual() && !is_undescribed_virtual(known.array->array))
    return known;
  const bool has_asked_for_shape = file_space != h5::kWholeSpace;
  if (known.mapped && has_asked_for_shape && is_mapped_as_before(hdf5, dataset, known.array->array)) {
    known.mapped = known.mapped->sibling();
    return known;
  }
  // Otherwise another dataset might take its address with no change to the timestamps.
  const bool lasts = !file.writable || source.has_settled();
  StoredArray array;
  array.source = source;
  array.address = location.address;
  array.link = file.remote.link;
  array.opened_for_writing = file.writable;
  Handle handle{location.parallel ? describe_parallel_dataset(hdf5, file.storage->file.descriptor(), array)
                                  : describe_dataset(hdf5, dataset, array)};
  Obstacle refusal = source.is_known() ? file.remote.refusal : Fallback::OTHER_DRIVER;  // of replicas alone
  if (StoredArray strings = array; handle.refusal == Fallback::VARIABLE_LENGTH_TYPE && !refusal &&
                                   !file.writable && !location.parallel &&
                                   describe_strings(hdf5, dataset, strings) && can_decode(strings)) {
    array = std::move(strings);
    refusal.swap(handle.refusal);
  }
  const bool is_virtual = is_undescribed_virtual(array);
  if (is_virtual && file.writable) return {Fallback::OPEN_FOR_WRITING};
  // HDF5 would open the files behind a virtual dataset with the same driver.
  if ((is_virtual && (file.object || source.is_remote() || !source.is_known())) ||
      (!source.is_known() && !array.filters.empty() && !DatasetChunks::can_fetch(hdf5, dataset)))
    return {Fallback::OTHER_DRIVER};
  std::vector<Mapping> mappings;
  if (is_virtual && !location.parallel)
    mappings = describe_virtual_dataset(hdf5, dataset, has_asked_for_shape, array);
  const size_t mapped_bytes = sizeof(uint64_t) * mappings.size();
  const KnownArray found = array_described_as(hdf5, dataset, file, location.parallel, refusal,
                                              std::move(array), std::move(mappings));
  handle.array = found.array;
  if (found.mapped) {
    const bool as_before = known.mapped && known.array == handle.array;
    handle.refusal.reset();
    handle.mapped = as_before ? known.mapped->sibling() : std::make_shared<MappedSources>(found.mapped);
    if (known.array && !as_before) handle.mapped->note_read_by_hdf5();
  }
  const Lock lock;
  if (lasts) datasets_[key] = handle;
  path_.charge(2 * kEntryBytes + mapped_bytes);
  return handle;
}

Registry::KnownArray Registry::array_described_as(const Hdf5& hdf5, Id dataset, const KnownFile& file,
                                                  bool parallel, Obstacle refusal, StoredArray array,
                                                  std::vector<Mapping> mappings) {
  const std::tuple key(&hdf5, file.source.get(), array.address);
  KnownArray known;
  if (const Lock lock; arrays_.contains(key)) known = arrays_[key];
  if (known.array) array.name = known.array->array.name;
  if (known.array && wire::encode<Dataset>(known.array->array) == wire::encode<Dataset>(array) &&
      (known.mapped ? known.mapped->mappings == mappings : mappings.empty()))
    return known;
  if (!parallel) array.name = name_if_quick(hdf5, dataset, *file.source);
  known = {path_.open(file.source, array, true, refusal),
           mappings.empty()
               ? nullptr
               : std::make_shared<VirtualDataset>(path_.resources(), array, std::move(mappings))};
  const Lock lock;
  return arrays_[key] = known;
}

void Registry::clear() {
  const Lock lock;
  handles_.clear();
  files_.clear();
  datasets_.clear();
  arrays_.clear();
}

}  // namespace sds
