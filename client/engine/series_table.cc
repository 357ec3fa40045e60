#include "client/engine/series_table.h"

#include "client/engine/router.h"
#include "core/src/clock.h"

namespace sds {
namespace {

constexpr uint64_t kMaxSeriesBytes = 32 << 20;
constexpr double kShareForReopening = 0.05;  // that replacing series may take, in a loop over more than fit

uint64_t bytes_of(const Series& series) {
  return series.replica ? sizeof(Replica) + series.replica->manifest.steps.size() * sizeof(Step) : 0;
}

}  // namespace

void SeriesTable::make_room() {
  while (bytes_ > kMaxSeriesBytes) {
    const auto oldest = std::min_element(series_.begin(), series_.end(), [](auto& a, auto& b) {
      return a.second.last_use < b.second.last_use;
    });
    bytes_ -= bytes_of(oldest->second);
    series_.erase(oldest);
  }
}

const Series& SeriesTable::open(uint64_t id, const std::shared_ptr<const Route>& route,
                                const std::string& home) {
  Series& series = series_[id];
  series.route = route;
  series.last_use = ++uses_;
  if (series.replica || series.problem == pb::Fallback::DAMAGED_REPLICA) return series;
  const double began = now();
  const bool full = bytes_ > kMaxSeriesBytes;
  series.problem = pb::Fallback::OUT_OF_RESOURCES;
  if (full && began < next_eviction_) return series;
  make_room();
  series.problem = reading([&] {
    auto replica = std::make_shared<const Replica>(Replica::open(home + "/replicas/" + hexadecimal(id)));
    if (replica->manifest.id != id) throw Damaged("the manifest is another replica's");
    series.replica = std::move(replica);
    series.standing->trust = Standing::Trust::kChecked;
  });
  bytes_ += bytes_of(series);
  if (full) next_eviction_ = began + (now() - began) / kShareForReopening;
  return series;
}

std::shared_ptr<const Route> SeriesTable::route_of_sibling(const Source& source) const {
  const uint64_t key = source.key();
  for (const auto& [id, series] : series_) {
    if (series.standing->trust == Standing::Trust::kChecked &&
        !series.replica->manifest.steps_of(key).empty())
      return series.route;
  }
  return nullptr;
}

}  // namespace sds
