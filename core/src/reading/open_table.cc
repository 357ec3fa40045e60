#include "core/src/reading/open_table.h"

#include "core/src/os/clock.h"
#include "core/src/reading/candidate.h"

namespace sds {

namespace {

bool is_provably_in(const Storage& storage, const Source& source) {
  const Storage::Version now = storage.version();
  return source.is_same_version(now.source) && !now.hides_writes;
}

}  // namespace

bool TableReplica::pays_for(uint64_t rows, bool tests_key) const {
  if (source_->resources.environment.routing == Environment::Routing::kAlways) return true;
  const Layout& layout = replica->manifest.layout;
  return tests_key && (rows <= kMaxSortedShare * layout.region.size[0] || rows <= 2 * layout.tile[0]);
}

Pipeline& TableReplica::pipeline_if_fresh() const {
  if (!is_provably_in(*storage_, source_->source)) throw Damaged("its source has changed");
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

std::vector<TableReplica> table_replicas(const std::shared_ptr<OpenSource>& source,
                                         const std::shared_ptr<const Storage>& storage) {
  std::vector<TableReplica> found;
  const std::shared_ptr<const Route> route = source->route(now()).route;
  if (!route || !is_provably_in(*storage, source->source)) return found;
  for (const ListedReplica& listed : route->replicas) {
    const auto replica = open_listed(listed, source->resources.home);
    if (!replica) continue;
    const Dataset& held = replica->manifest.dataset;
    if (held.source == source->source && held.shape.size() == 1 &&
        replica->manifest.layout.region == held.whole() && held.undefined.empty() &&
        replica->manifest.layout.outdated.empty() && !held.is_virtual())
      found.emplace_back(source, replica, listed.manifest, storage);
  }
  return found;
}

}  // namespace sds
