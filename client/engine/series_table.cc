#include "client/engine/series_table.h"

#include "client/engine/router.h"

namespace sds {

constexpr size_t kMaxSeries = 256;
constexpr size_t kMaxSteps = 100'000;  // of about 400 bytes each

const Series& SeriesTable::open(uint64_t id, const std::shared_ptr<const Route>& route,
                                const std::string& home) {
  if (!series_.contains(id) && (series_.size() >= kMaxSeries || steps_ > kMaxSteps)) *this = {};
  Series& series = series_[id];
  series.route = route;
  if (series.replica || series.standing->trust == Standing::Trust::kDamaged) return series;
  const pb::Fallback outcome = reading([&] {
    auto replica = std::make_shared<const Replica>(Replica::open(home + "/replicas/" + hexadecimal(id)));
    if (replica->manifest.id != id) throw Damaged("the manifest is another replica's");
    decltype(series.steps) steps;
    for (const Step& step : replica->manifest.steps) steps.emplace(step.source_key, &step);
    series.replica = std::move(replica);
    series.steps = std::move(steps);
  });
  steps_ += series.steps.size();
  if (outcome == pb::Fallback::SERVED) series.standing->trust = Standing::Trust::kChecked;
  if (outcome == pb::Fallback::DAMAGED_REPLICA) series.standing->trust = Standing::Trust::kDamaged;
  return series;
}

std::shared_ptr<const Route> SeriesTable::route_of_sibling(const Source& source) const {
  const uint64_t key = source.key();
  for (const auto& [id, series] : series_) {
    if (series.steps.contains(key) && series.standing->trust == Standing::Trust::kChecked)
      return series.route;
  }
  return nullptr;
}

}  // namespace sds
