#include "client/engine/environment.h"

#include <algorithm>
#include <cstdlib>

namespace sds {
namespace {

std::string variable(const char* name) {
  const char* value = secure_getenv(name);
  return value != nullptr ? value : "";
}

// The same rule as in core/home.py.
std::string find_home() {
  if (std::string home = variable("SDS_HOME"); !home.empty()) return home;
  if (std::string state = variable("XDG_STATE_HOME"); state.starts_with('/')) return state + "/sds";
  const std::string user = variable("HOME");
  return user.empty() ? "" : user + "/.local/state/sds";
}

}  // namespace

Environment Environment::read() {
  Environment result;
  result.home = find_home();
  const std::string routing = variable("SDS_ROUTE");
  if (routing == "always") {
    result.routing = Routing::kAlways;
  } else if (!routing.empty() && routing != "auto") {
    result.routing = Routing::kNever;  // the safe reading of a misspelling, too
  }
  result.log = variable("SDS_LOG");
  result.report_folder = variable("SDS_REPORT_FOLDER");
  for (const char* name : {"PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS"}) {
    result.processes =
        std::max<uint64_t>(result.processes, std::strtoul(variable(name).c_str(), nullptr, 10));
  }
  return result;
}

}  // namespace sds
