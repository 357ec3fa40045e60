// The merged replicas that this process has met. They outlive the closing of each step's file, so that the
// next file needs no route, and finds the tiles of the last one.
#pragma once

#include <unordered_map>

#include "core/src/formats/replica.h"
#include "core/src/os/home.h"
#include "core/src/reading/history.h"

namespace sds {

struct OpenSeries {
  std::shared_ptr<const Replica> replica;  // null if it cannot be opened
  Obstacle problem;
  std::shared_ptr<History> history;
};

// Thread-safe.
class SeriesTable {
 public:
  // `route` is one that lists it.
  OpenSeries open(uint64_t id, const std::shared_ptr<const Route>& route, Home& home);
  // The route of another step of a series that has this source too. Null if there is none.
  std::shared_ptr<const Route> route_of_sibling(const Source& source) const;

 private:
  struct Entry {
    OpenSeries series;
    std::shared_ptr<const Route> route;  // of the step by which it was last found
    uint64_t bytes = 0;
    uint64_t last_use = 0;
  };

  void make_room();

  std::unordered_map<uint64_t, Entry> entries_;
  uint64_t bytes_ = 0;
  uint64_t uses_ = 0;
  double next_eviction_ = 0;
};

}  // namespace sds
