#include "core/src/reading/open_table.h"

#include "core/src/os/clock.h"
#include "core/src/reading/candidate.h"

namespace sds {

bool TableReplica::pays_for(uint64_t rows, bool tests_key) const {
  if (source_->resources.environment.routing == Environment::Routing::kAlways) return true;
  const Layout& layout = replica->manifest.layout;
  return tests_key && (rows <= kMaxSortedShare * layout.region.size[0] || rows <= 2 * layout.tile[0]);
}

Pipeline& TableReplica::pipeline_if_fresh() const {
  if (source_->check(descriptor_) != Fallback::SERVED) throw Damaged("its source has changed");
  return source_->resources.pipeline;
}

std::vector<IndexRecord> TableReplica::read_index(uint64_t field) const {
  return source_->resources.home.get([replica = replica, files = pipeline_if_fresh().files(), field] {
    return ReplicaStore(*replica, *files).read_index(field);
  });
}

void TableReplica::read(const Selection& rows, std::span<const Target> targets, std::byte* to) const {
  pipeline_if_fresh().read(*replica, rows, targets, to);
}

std::vector<TableReplica> table_replicas(const std::shared_ptr<OpenSource>& source, int descriptor) {
  std::vector<TableReplica> found;
  const std::shared_ptr<const Route> route = source->route(now()).route;
  if (!route || source->check(descriptor) != Fallback::SERVED) return found;
  for (const ListedReplica& listed : route->replicas) {
    const auto replica = open_listed(listed, source->resources.home);
    if (!replica) continue;
    const Dataset& held = replica->manifest.dataset;
    if (held.source == source->source && held.shape.size() == 1 &&
        replica->manifest.layout.region == held.whole() && held.undefined.empty() &&
        replica->manifest.layout.outdated.empty() && !held.is_virtual())
      found.emplace_back(source, replica, listed.manifest, descriptor);
  }
  return found;
}

}  // namespace sds
