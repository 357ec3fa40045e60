#include "core/src/reading/route_file.h"

#include <unistd.h>

#include "core/src/formats/seal.h"
#include "core/src/kernels/checksum.h"
#include "core/src/os/env.h"
#include "core/src/os/lock.h"
#include "core/src/os/trust.h"

namespace sds {
namespace {

constexpr size_t kMaxSignatures = 256;
constexpr size_t kMaxMovedReplicas = 8;  // each takes a request for its old path

FoundRoute read_route(const std::string& home, const std::string& path, const Source& source,
                      const std::shared_ptr<const Route>& known) {
  // Having none is the usual case, and a first throw is slow.
  if (Env::get().access(path.c_str(), R_OK) != 0 && errno != EIO && errno != ESTALE) return {};
  if (!is_trusted_home(home)) return {nullptr, Fallback::UNTRUSTED_HOME};
  const std::string stored = read_small_file(path);
  const uint64_t stored_checksum = checksum(stored.data(), stored.size());
  if (known && known->checksum == stored_checksum) return {known};
  std::string_view rest = stored;
  Route route = decode_route(unseal(Format::kRoute, rest));
  if (!rest.empty() || route.source != source) throw Damaged("the route is another source's");
  route.checksum = stored_checksum;
  return {std::make_shared<const Route>(std::move(route))};
}

FoundRoute ask_home(Home& home, const std::string& name, const Source& source,
                    const std::shared_ptr<const Route>& known) {
  if (home.path().empty()) return {};
  FoundRoute found;
  const Obstacle fault = fault_of(
      [&] {
        found = home.get([path = home.path(), name, source, known] {
          return read_route(path, path + name, source, known);
        });
      },
      Fallback::DAMAGED_ROUTE);
  return fault ? FoundRoute{nullptr, *fault} : found;
}

// Its storage may hang, and is none of this program's.
bool is_gone(const std::string& path) {
  const auto gone = std::make_shared<std::atomic<bool>>(false);
  Home(path).run([gone, path] { *gone = Env::get().access(path.c_str(), F_OK) != 0 && errno == ENOENT; });
  return *gone;
}

// What is found this way is only a guess, which hashes have to prove.
std::vector<EarlierReplica> among_earlier(const StoredArray& array, const std::vector<EarlierReplica>& all) {
  std::vector<EarlierReplica> own;
  std::vector<EarlierReplica> others;
  for (const EarlierReplica& earlier : all) {
    if (earlier.address != array.address && (earlier.name.empty() || earlier.name != array.name)) continue;
    if (earlier.source.inode == array.source.inode || earlier.source.path == array.source.path) {
      if (earlier.source != array.source) own.push_back(earlier);
    } else if (earlier.source.size == array.source.size && others.size() < kMaxMovedReplicas) {
      others.push_back(earlier);
    }
  }
  if (!own.empty()) return own;
  std::erase_if(others, [](const EarlierReplica& earlier) { return !is_gone(earlier.source.path); });
  return others;
}

}  // namespace

FoundRoute find_route(Home& home, const Source& source, const std::shared_ptr<const Route>& known) {
  return ask_home(home, "/routes/" + hexadecimal(source.key()), source, known);
}

std::shared_ptr<const Replica> open_replica(Home& home, uint64_t id) {
  return home.get(
      [folder = home.replica_folder(id)] { return std::make_shared<const Replica>(Replica::open(folder)); });
}

std::shared_ptr<const Route> EarlierReplicaTable::find(Home& home, const Pace& pace, const StoredArray& array,
                                                       double time) {
  const uint64_t signature = array.signature();
  Entry entry{nullptr, 0};
  bool due = true;
  if (const Lock lock; entries_.contains(signature)) {
    entry = entries_[signature];
    due = pace.is_check_due(entry.last_check, time);
  }
  if (due) {
    entry = {ask_home(home, "/leads/" + hexadecimal(signature), {}, entry.route).route, time};
    const Lock lock;
    if (entries_.size() >= kMaxSignatures) entries_.clear();
    entries_[signature] = entry;
  }
  if (!entry.route) return nullptr;
  std::vector<EarlierReplica> found = among_earlier(array, entry.route->earlier_replicas);
  if (found.empty()) return nullptr;
  Route own{{.source = array.source,
             .striping = entry.route->striping,
             .tile_cache_bytes = entry.route->tile_cache_bytes,
             .earlier_replicas = std::move(found)},
            entry.route->coefficients};
  return std::make_shared<const Route>(std::move(own));
}

}  // namespace sds
