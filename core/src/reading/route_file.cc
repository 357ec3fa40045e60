#include "core/src/reading/route_file.h"

#include <unistd.h>

#include "core/src/formats/seal.h"
#include "core/src/kernels/checksum.h"
#include "core/src/os/env.h"
#include "core/src/os/trust.h"

namespace sds {
namespace {

FoundRoute read_route(const std::string& home, const Source& source,
                      const std::shared_ptr<const Route>& known) {
  const std::string path = home + "/routes/" + hexadecimal(source.key());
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

}  // namespace

FoundRoute find_route(Home& home, const Source& source, const std::shared_ptr<const Route>& known) {
  if (home.path().empty()) return {};
  const auto found = std::make_shared<FoundRoute>();
  const bool answered = home.run([found, path = home.path(), source, known] {
    const Fallback outcome =
        outcome_of([&] { *found = read_route(path, source, known); }, Fallback::DAMAGED_ROUTE);
    if (outcome != Fallback::SERVED) found->absence = outcome;
  });
  return answered ? *found : FoundRoute{nullptr, Fallback::HOME_NOT_ANSWERING};
}

}  // namespace sds
