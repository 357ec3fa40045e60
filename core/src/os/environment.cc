#include "core/src/os/environment.h"

#include <pwd.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <cstdlib>

#include "core/src/os/limits.h"

namespace sds {
namespace {

std::string variable(const char* name) {
  const char* value = secure_getenv(name);
  return value != nullptr ? value : "";
}

uint64_t number(const char* name) { return std::min<uint64_t>(number_in(name), UINT32_MAX); }

// A shell leaves the tilde in a value that was quoted.
std::string path_variable(const char* name) {
  std::string path = variable(name);
  if (!path.starts_with('~')) return path;
  const size_t end = std::min(path.find('/'), path.size());
  std::string home = end == 1 ? variable("HOME") : "";
  passwd entry{};
  passwd* found = nullptr;
  char strings[4096];
  if (end > 1) getpwnam_r(path.substr(1, end - 1).c_str(), &entry, strings, sizeof strings, &found);
  if (found != nullptr) home = found->pw_dir;
  return home.empty() ? path : home + path.substr(end);
}

// The same rule as in core/home/paths.py.
std::string find_home() {
  if (std::string home = path_variable("SDS_HOME"); !home.empty()) return home;
  if (std::string state = variable("XDG_STATE_HOME"); state.starts_with('/')) return state + "/sds";
  const std::string user = variable("HOME");
  return user.empty() ? "" : user + "/.local/state/sds";
}

}  // namespace

Environment Environment::read(const std::map<std::string, std::string>& settings) {
  const auto setting = [&](const char* name) {
    const std::string value = variable(name);
    return value.empty() && settings.contains(name) ? settings.at(name) : value;
  };
  Environment result;
  result.home = find_home();
  if (char folder[PATH_MAX];
      !result.home.empty() && !result.home.starts_with('/') && getcwd(folder, sizeof folder) != nullptr)
    result.home = folder + ("/" + result.home);
  const std::string routing = variable("SDS_ROUTE");
  if (routing == "always") {
    result.routing = Routing::kAlways;
  } else if (routing == "original") {
    result.routing = Routing::kOriginal;
  } else if (!routing.empty() && routing != "auto") {
    result.routing = Routing::kNever;  // the safe reading of a misspelling, too
  }
  const std::string accelerate = setting("SDS_ACCELERATE");
  result.accelerate = result.routing == Routing::kOriginal ||
                      (result.routing != Routing::kNever && (accelerate.empty() || accelerate == "1"));
  if (const std::string bytes = setting("SDS_TILE_CACHE"); !bytes.empty())
    result.tile_cache_bytes = std::strtoull(bytes.c_str(), nullptr, 10);
  result.log = path_variable("SDS_LOG");
  result.sample = result.log.empty() && variable("SDS_SAMPLE") != "0";
  result.share = variable("SDS_SHARE") != "0";
  result.report_folder = variable("SDS_REPORT_FOLDER");
  // Under mpirun, Slurm's variables describe its helpers, of which there are fewer.
  for (const auto& [size, rank] : {std::pair{"PMI_SIZE", "PMI_RANK"},
                                   {"OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK"},
                                   {"SLURM_STEP_NUM_TASKS", "SLURM_PROCID"}}) {
    if (number(size) <= result.processes) continue;
    result.processes = number(size);
    result.rank = number(rank) % result.processes;
  }
  if (result.processes > 1) result.ranks_per_core = static_cast<double>(local_ranks()) / cores_of_job();
  if (number("SDS_TRACED_RANKS") > 0) result.traced_ranks = number("SDS_TRACED_RANKS");
  return result;
}

}  // namespace sds
