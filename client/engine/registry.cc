#include "client/engine/registry.h"

#include "core/src/clock.h"

namespace sds {
namespace {

constexpr size_t kMaxBytes = 5 << 20;  // with buffers and malloc's slack, tracing stays under 8 MiB
constexpr size_t kEntryBytes = 96;
constexpr double kSlowNameSeconds = 1e-3;

}  // namespace

const Handle* Registry::find(const Hdf5& hdf5, Id dataset) {
  const auto found = handles_.find({hdf5.epoch(), dataset});
  return found != handles_.end() ? &found->second : nullptr;
}

Handle Registry::identify(Hdf5& hdf5, Id dataset) {
  const Quiet quiet(hdf5);
  Location location{};
  const Fallback unlocated = locate(hdf5, dataset, location);
  if (unlocated != Fallback::SERVED) return {unlocated, nullptr};
  const uint64_t epoch = hdf5.begin_epoch(dataset);
  if (epoch == 0) return {Fallback::OUT_OF_RESOURCES, nullptr};

  const OpenFile file = file_of(hdf5, dataset, location.parallel, {epoch, location.file_number});
  Handle handle{file.refusal, nullptr, file.descriptor};
  if (file.source) {
    handle.known = dataset_of(hdf5, dataset, file, location);
    handle.refusal = handle.known->refusal;
  }
  const Lock lock(mutex_);
  handles_.emplace(Numbers{epoch, dataset}, handle);
  charge(kEntryBytes);
  return handle;
}

Registry::OpenFile Registry::file_of(const Hdf5& hdf5, Id dataset, bool parallel, const Numbers& key) {
  if (const Lock lock(mutex_); files_.contains(key)) return files_[key];
  FileIdentity identity;
  OpenFile file{identify_file(hdf5, dataset, parallel, identity), nullptr, identity.descriptor};
  const Lock lock(mutex_);
  if (file.refusal == Fallback::SERVED) {
    auto& source = sources_[identity.source.key()];
    if (!source || !(source->source == identity.source)) {
      source = std::make_shared<KnownSource>(identity.source, home_);
      charge(sizeof(KnownSource) + kEntryBytes + 2 * identity.source.path.size() + home_.size());
    }
    file.source = source;
  }
  charge(kEntryBytes);
  return files_[key] = file;
}

std::shared_ptr<KnownDataset> Registry::dataset_of(const Hdf5& hdf5, Id dataset, const OpenFile& file,
                                                   const Location& location) {
  const auto& source = file.source;
  const uint64_t address = location.address;
  const std::tuple key(&hdf5, source.get(), address);
  if (const Lock lock(mutex_); datasets_.contains(key)) return datasets_[key];
  auto known = std::make_shared<KnownDataset>();
  known->source = source;
  known->dataset.source = source->source;
  known->dataset.address = address;
  known->refusal = location.parallel ? describe_parallel_dataset(hdf5, file.descriptor, known->dataset)
                                     : describe_dataset(hdf5, dataset, known->dataset);
  // The name is only a convenience, as the server can find it by the address.
  const double began = now();
  if (!location.parallel && source->slow_names < 2) known->dataset.name = dataset_name(hdf5, dataset);
  source->slow_names += now() - began > kSlowNameSeconds;
  const Lock lock(mutex_);
  charge(sizeof(KnownDataset) + 3 * kEntryBytes + source->source.path.size() + known->dataset.name.size());
  for (const Member& member : known->dataset.members) charge(2 * sizeof(Member) + member.name.size());
  return datasets_[key] = known;
}

bool Registry::full() const { return bytes_ > kMaxBytes; }

void Registry::clear() {
  handles_.clear();
  files_.clear();
  sources_.clear();
  datasets_.clear();
  bytes_ = 0;
}

}  // namespace sds
