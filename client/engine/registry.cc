#include "client/engine/registry.h"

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

}  // namespace

bool Registry::find(const Hdf5& hdf5, Id dataset, Handle& handle) const {
  const Lock lock;
  const auto found = handles_.find({hdf5.epoch(), dataset});
  if (found != handles_.end()) handle = found->second;
  return found != handles_.end();
}

Handle Registry::identify(Hdf5& hdf5, Id dataset) {
  const Quiet quiet(hdf5);
  Location location{};
  const Fallback unlocated = locate(hdf5, dataset, location);
  if (unlocated != Fallback::SERVED) return {unlocated, nullptr};
  const uint64_t epoch = hdf5.begin_epoch(dataset);
  if (epoch == 0) return {Fallback::OUT_OF_RESOURCES, nullptr};

  const KnownFile file = file_of(hdf5, dataset, location.parallel, {epoch, location.file_number});
  Handle handle = file.source ? dataset_of(hdf5, dataset, file, location) : Handle{file.refusal, nullptr};
  handle.descriptor = file.descriptor;
  const Lock lock;
  handles_.emplace(Numbers{epoch, dataset}, handle);
  path_.charge(kEntryBytes);
  return handle;
}

Registry::KnownFile Registry::file_of(const Hdf5& hdf5, Id dataset, bool parallel, const Numbers& key) {
  if (const Lock lock; files_.contains(key)) return files_[key];
  FileIdentity identity;
  KnownFile file{identify_file(hdf5, dataset, parallel, identity), nullptr, identity.descriptor};
  if (file.refusal == Fallback::SERVED) file.source = path_.open(identity.source);
  const Lock lock;
  path_.charge(kEntryBytes);
  return files_[key] = file;
}

Handle Registry::dataset_of(const Hdf5& hdf5, Id dataset, const KnownFile& file, const Location& location) {
  const std::tuple key(&hdf5, file.source.get(), location.address);
  if (const Lock lock; datasets_.contains(key)) return datasets_[key];
  Array array;
  array.source = file.source->source;
  array.address = location.address;
  const Fallback refusal = location.parallel ? describe_parallel_dataset(hdf5, file.descriptor, array)
                                             : describe_dataset(hdf5, dataset, array);
  if (!location.parallel) array.name = name_if_quick(hdf5, dataset, *file.source);
  const Handle handle{refusal, path_.open(file.source, array)};
  const Lock lock;
  return datasets_[key] = handle;
}

void Registry::clear() {
  const Lock lock;
  handles_.clear();
  files_.clear();
  datasets_.clear();
}

}  // namespace sds
