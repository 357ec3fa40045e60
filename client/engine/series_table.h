// The merged replicas that this process has met. They outlive the closing of each step's file, so that the
// next file needs no route, and finds the tiles of the last one. Used under the engine's lock.
#pragma once

#include <memory>
#include <unordered_map>

#include "core/src/replica.h"

namespace sds {

// What a candidate has come to by the reads so far.
struct Standing {
  enum class Trust { kUnchecked, kChecked, kDamaged } trust = Trust::kUnchecked;
  Box loaded;          // what it would have in its cache, had it served the last read
  double forgone = 0;  // seconds that it would have saved since then
  bool served_last = false;
  int failures = 0;  // in a row, that say nothing of the stored bytes
  double retry_at = 0;
};

struct Series {
  std::shared_ptr<const Replica> replica;  // null if it cannot be opened
  pb::Fallback problem = pb::Fallback::SERVED;
  std::shared_ptr<Standing> standing = std::make_shared<Standing>();
  std::shared_ptr<const Route> route;  // of the step by which it was last found
  uint64_t last_use = 0;
};

class SeriesTable {
 public:
  // Valid until the next call.
  const Series& open(uint64_t id, const std::shared_ptr<const Route>& route, const std::string& home);
  // The route of another step of a series that has this source too. Null if there is none.
  std::shared_ptr<const Route> route_of_sibling(const Source& source) const;

 private:
  void make_room();

  std::unordered_map<uint64_t, Series> series_;
  uint64_t bytes_ = 0;
  uint64_t uses_ = 0;
  double next_eviction_ = 0;
};

}  // namespace sds
