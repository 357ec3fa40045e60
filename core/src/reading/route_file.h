#pragma once

#include <unordered_map>

#include "core/src/formats/replica.h"
#include "core/src/os/home.h"
#include "core/src/os/pace.h"
#include "core/src/reading/outcome.h"

namespace sds {

struct FoundRoute {
  std::shared_ptr<const Route> route;  // null if there is none
  Fallback absence = Fallback::NO_REPLICA;
};

// Reads a source's route. If the file has not changed since `known` was read from it, that is returned.
FoundRoute find_route(Home& home, const Source& source, const std::shared_ptr<const Route>& known);

// By the manifest in its folder. Throws as Replica::open and Home::require do.
std::shared_ptr<const Replica> open_replica(Home& home, uint64_t id);

// The replicas of all arrays that are stored like this one, whatever their files have become. Thread-safe.
class EarlierReplicaTable {
 public:
  // Null if none of them was built from this array, or from one that has since been moved.
  std::shared_ptr<const Route> find(Home& home, const Pace& pace, const StoredArray& array, double time);

 private:
  struct Entry {
    std::shared_ptr<const Route> route;
    double last_check;
  };

  std::unordered_map<uint64_t, Entry> entries_;  // by signature
};

}  // namespace sds
