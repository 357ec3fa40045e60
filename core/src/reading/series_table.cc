#include "core/src/reading/series_table.h"

#include "core/src/os/clock.h"
#include "core/src/os/lock.h"
#include "core/src/reading/route_file.h"

namespace sds {
namespace {

constexpr uint64_t kMaxSeriesBytes = 32 << 20;
constexpr double kShareForReopening = 0.05;  // of the time, in a loop over more series than fit

OpenSeries read_series(uint64_t id, Home& home) {
  OpenSeries series;
  series.problem = fault_of([&] {
    auto replica = open_replica(home, id);
    if (replica->manifest.id != id || !std::holds_alternative<Series>(replica->contents))
      throw Damaged("the manifest is another replica's");
    series.history = std::make_shared<History>();
    series.replica = std::move(replica);
  });
  return series;
}

}  // namespace

void SeriesTable::make_room() {
  while (bytes_ > kMaxSeriesBytes) {
    const auto oldest = std::min_element(entries_.begin(), entries_.end(), [](auto& a, auto& b) {
      return a.second.last_use < b.second.last_use;
    });
    bytes_ -= oldest->second.bytes;
    entries_.erase(oldest);
  }
}

OpenSeries SeriesTable::open(uint64_t id, const std::shared_ptr<const Route>& route, Home& home) {
  const double began = now();
  bool full = false;
  {
    const Lock lock;
    if (const auto found = entries_.find(id); found != entries_.end()) {
      found->second.route = route;
      found->second.last_use = ++uses_;
      return found->second.series;
    }
    full = bytes_ > kMaxSeriesBytes;
    if (full && began < next_eviction_) return {nullptr, Fallback::OUT_OF_RESOURCES, nullptr};
    make_room();
  }
  OpenSeries series = read_series(id, home);
  if (!series.replica && series.problem != Fallback::DAMAGED_REPLICA) return series;
  const uint64_t steps = series.replica ? std::get<Series>(series.replica->contents).steps.size() : 0;
  const Lock lock;
  if (full) next_eviction_ = began + (now() - began) / kShareForReopening;
  const auto [entry, added] =
      entries_.try_emplace(id, Entry{series, route, sizeof(Replica) + steps * sizeof(Step), ++uses_});
  if (added) bytes_ += entry->second.bytes;
  return entry->second.series;
}

std::shared_ptr<const Route> SeriesTable::route_of_sibling(const Source& source) const {
  const uint64_t key = source.key();
  const Lock lock;
  for (const auto& [id, entry] : entries_) {
    const OpenSeries& series = entry.series;
    if (series.replica && !series.history->damaged &&
        !std::get<Series>(series.replica->contents).steps_of(key).empty())
      return entry.route;
  }
  return nullptr;
}

}  // namespace sds
