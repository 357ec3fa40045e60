#include "client/engine/writes.h"

#include "core/src/os/lock.h"

namespace sds {

constexpr size_t kMaxWritten = 1 << 14;

void Writes::note(Hdf5& hdf5, Id dataset) {
  auto& recent = recent_[static_cast<uint64_t>(dataset) % std::size(recent_)];
  if (const Lock lock; recent == std::pair(hdf5.epoch(), dataset)) return;
  const Quiet quiet(hdf5);
  Location location{};
  if (locate(hdf5, dataset, location)) return;
  const uint64_t epoch = hdf5.begin_epoch(dataset);
  const Lock lock;
  recent = {epoch, dataset};
  if (!location.parallel) written_.emplace(epoch, location.file_number, location.address);
  if (written_.size() < kMaxWritten) return;
  for (const auto& each : written_) forgotten_up_to_ = std::max(forgotten_up_to_, std::get<1>(each));
  written_.clear();
}

bool Writes::has_written(uint64_t epoch, const Location& location) const {
  const Lock lock;
  return location.file_number <= forgotten_up_to_ ||
         written_.contains({epoch, location.file_number, location.address});
}

}  // namespace sds
