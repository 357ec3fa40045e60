#include "client/engine/registry.h"

#include "client/engine/virtual_dataset.h"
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

bool is_described_alike(const Array& a, const Array& b) {
  return wire::encode<Dataset>(a) == wire::encode<Dataset>(b) &&
         (a.storage && b.storage ? *a.storage == *b.storage : a.storage == b.storage);
}

}  // namespace

bool Registry::find(const Hdf5& hdf5, Id dataset, Handle& handle) const {
  const Lock lock;
  const auto found = handles_.find({hdf5.epoch(), dataset});
  if (found != handles_.end()) handle = found->second;
  return found != handles_.end();
}

Handle Registry::identify(Hdf5& hdf5, Id dataset, Id file_space) {
  const Quiet quiet(hdf5);
  Location location{};
  const Fallback unlocated = locate(hdf5, dataset, location);
  if (unlocated != Fallback::SERVED) return {unlocated, nullptr};
  const uint64_t epoch = hdf5.begin_epoch(dataset);
  if (epoch == 0) return {Fallback::OUT_OF_RESOURCES, nullptr};

  const KnownFile file = file_of(hdf5, dataset, location.parallel, {epoch, location.file_number});
  Handle handle =
      file.source ? dataset_of(hdf5, dataset, file, location, file_space) : Handle{file.refusal, nullptr};
  handle.descriptor = file.descriptor;
  handle.writable = file.writable;
  handle.location = location;
  if (!handle.array) handle.path = file.path;
  const Lock lock;
  handles_[{epoch, dataset}] = handle;
  path_.charge(kEntryBytes +
               (handle.mapped ? kEntryBytes + handle.array->array.storage->mappings.size() : 0));
  return handle;
}

Registry::KnownFile Registry::file_of(const Hdf5& hdf5, Id dataset, bool parallel, const Numbers& key) {
  if (const Lock lock; files_.contains(key) && !files_[key].writable) return files_[key];
  FileIdentity identity;
  KnownFile file{identify_file(hdf5, dataset, parallel, identity), nullptr, identity.descriptor,
                 identity.writable};
  if (file.refusal == Fallback::SERVED) file.source = path_.open(identity.source);
  if (!file.source || file.writable)
    file.path =
        std::make_shared<const std::string>(file.source ? identity.source.path : given_path(hdf5, dataset));
  const Lock lock;
  path_.charge(kEntryBytes + (file.path ? kEntryBytes + file.path->size() : 0));
  return files_[key] = file;
}

Handle Registry::dataset_of(const Hdf5& hdf5, Id dataset, const KnownFile& file, const Location& location,
                            Id file_space) {
  const std::tuple key(hdf5.epoch(), location.file_number, location.address);
  const Source& source = file.source->source;
  Handle known;
  if (const Lock lock; datasets_.contains(key) && datasets_[key].array->source == file.source)
    known = datasets_[key];
  if (known.array && !known.array->array.is_virtual() && known.refusal != Fallback::VIRTUAL_DATASET)
    return known;
  const bool has_asked_for_shape = file_space != h5::kWholeSpace;
  if (known.mapped && has_asked_for_shape && is_mapped_as_before(hdf5, dataset, known.array->array)) {
    known.mapped = known.mapped->sibling();
    return known;
  }
  // Otherwise another dataset might take its address with no change to the timestamps.
  const bool lasts = !file.writable || source.has_settled();
  Array array;
  array.source = source;
  array.address = location.address;
  array.opened_for_writing = file.writable;
  Fallback refusal = location.parallel ? describe_parallel_dataset(hdf5, file.descriptor, array)
                                       : describe_dataset(hdf5, dataset, array);
  if (refusal == Fallback::VIRTUAL_DATASET && file.writable) return {Fallback::OPEN_FOR_WRITING, nullptr};
  const bool is_virtual = refusal == Fallback::VIRTUAL_DATASET;
  if (is_virtual && !location.parallel) {
    array.mapped.folders = search_folders(hdf5, dataset, source);
    refusal = describe_virtual_dataset(hdf5, dataset, has_asked_for_shape, array);
  }
  Handle handle{refusal, array_described_as(hdf5, dataset, file, location.parallel, std::move(array))};
  if (is_virtual && refusal == Fallback::SERVED) {
    const bool as_before = known.mapped && known.array == handle.array;
    handle.mapped =
        as_before ? known.mapped->sibling() : std::make_shared<MappedSources>(handle.array->array);
    if (known.array && !as_before) handle.mapped->note_read_by_hdf5();
  }
  const Lock lock;
  if (lasts) datasets_[key] = handle;
  path_.charge(2 * kEntryBytes +
               (handle.mapped ? sizeof(uint64_t) * handle.array->array.storage->mappings.size() : 0));
  return handle;
}

std::shared_ptr<OpenArray> Registry::array_described_as(const Hdf5& hdf5, Id dataset, const KnownFile& file,
                                                        bool parallel, Array array) {
  const std::tuple key(&hdf5, file.source.get(), array.address);
  std::shared_ptr<OpenArray> known;
  if (const Lock lock; arrays_.contains(key)) known = arrays_[key];
  if (known) array.name = known->array.name;
  if (known && is_described_alike(known->array, array)) return known;
  if (!parallel) array.name = name_if_quick(hdf5, dataset, *file.source);
  const std::shared_ptr<OpenArray> opened = path_.open(file.source, array);
  const Lock lock;
  return arrays_[key] = opened;
}

void Registry::clear() {
  const Lock lock;
  handles_.clear();
  files_.clear();
  datasets_.clear();
  arrays_.clear();
}

}  // namespace sds
