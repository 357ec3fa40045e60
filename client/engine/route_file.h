#pragma once

#include <memory>

#include "core/src/messages.h"

namespace sds {

// One source's route, as last seen on disk. It is read again now and then, so that a long-running program
// gains from a new replica.
class RouteFile {
 public:
  RouteFile(const std::string& home, const Source& source);

  void refresh(double time);
  bool was_looked_for() const { return next_look_ > 0; }
  // Makes do with a sibling step's route, which names their merged replica, until the next look.
  void borrow(std::shared_ptr<const Route> route, double time);
  // If the route is a borrowed one, looks for its own now and returns true.
  bool give_back();
  // Null if there is none. It stays the same object for as long as the file's content does.
  const std::shared_ptr<const Route>& route() const { return route_; }
  // Why there is none.
  pb::Fallback absence() const { return absence_; }

 private:
  Source source_;
  std::string path_;
  double next_look_ = 0;
  uint64_t fingerprint_ = 0;
  std::shared_ptr<const Route> route_;
  pb::Fallback absence_ = pb::Fallback::NO_REPLICA;
};

}  // namespace sds
