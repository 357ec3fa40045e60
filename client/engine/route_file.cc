#include "client/engine/route_file.h"

#include <unistd.h>

#include <system_error>

#include "core/src/checksum.h"
#include "core/src/file.h"
#include "core/src/seal.h"
#include "core/src/trust.h"

namespace sds {

constexpr double kSecondsBetweenLooks = 1;

RouteFile::RouteFile(const std::string& home, const Source& source)
    : source_(source), path_(home.empty() ? "" : home + "/routes/" + hexadecimal(source.key())) {}

void RouteFile::borrow(std::shared_ptr<const Route> route, double time) {
  if (!route) return;
  route_ = std::move(route);
  next_look_ = time + kSecondsBetweenLooks;
}

bool RouteFile::give_back() {
  if (!route_ || route_->source == source_) return false;
  refresh(next_look_);
  return true;
}

void RouteFile::refresh(double time) {
  if (time < next_look_) return;
  next_look_ = time + kSecondsBetweenLooks;
  const bool failed_before = absence_ != pb::Fallback::NO_REPLICA;
  absence_ = pb::Fallback::NO_REPLICA;
  if (access(path_.c_str(), R_OK) != 0) return route_.reset();  // the usual case, and a first throw is slow
  if (!is_trusted_home(path_.substr(0, path_.rfind("/routes/")))) {
    absence_ = pb::Fallback::UNTRUSTED_HOME;
    return route_.reset();
  }
  try {
    const std::string stored = read_small_file(path_);
    const uint64_t fingerprint = checksum(stored.data(), stored.size());
    if (route_ && fingerprint == fingerprint_) return;
    std::string_view rest = stored;
    Route route = decode_route(unseal(Format::kRoute, rest));
    if (!rest.empty() || !(route.source == source_)) throw Damaged("the route is another source's");
    route_ = std::make_shared<const Route>(std::move(route));
    fingerprint_ = fingerprint;
  } catch (const Damaged&) {
    route_.reset();
    absence_ = pb::Fallback::DAMAGED_ROUTE;
  } catch (const std::system_error& error) {
    route_.reset();
    if (is_loss(error)) return;
    absence_ = is_shortage(error) ? pb::Fallback::OUT_OF_RESOURCES : pb::Fallback::STORAGE_ERROR;
    if (!failed_before) next_look_ = time;
  }
}

}  // namespace sds
