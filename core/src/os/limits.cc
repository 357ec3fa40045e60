#include "core/src/os/limits.h"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstdlib>
#include <string>

#include "core/src/os/file.h"

namespace sds {
namespace {

constexpr uint64_t kShare = 8;
constexpr double kNoLimit = 0x1p62;  // how version 1 spells it, about

uint64_t number_in(const char* variable) {
  const char* value = secure_getenv(variable);
  return value != nullptr ? std::strtoull(value, nullptr, 10) : 0;
}

struct Limit {
  double value = kNoLimit;
  std::string own_group;
};

// The tightest among this process's control groups and those above them. `read(folder, is_version_2)` gives
// one group's, or nothing above 0.
template <class Read>
Limit tightest(const std::string& controller, const Read& read) {
  Limit limit;
  const std::string groups = read_kernel_file("/proc/self/cgroup");
  for (const std::string_view line : split(groups, '\n')) {
    const size_t slash = std::min(line.find('/'), line.size());
    const std::string_view head = line.substr(0, slash);
    const bool modern = head == "0::";
    if (!modern && head.find(controller + ":") == std::string_view::npos &&
        head.find(controller + ",") == std::string_view::npos)
      continue;
    const std::string root = modern ? "/sys/fs/cgroup" : "/sys/fs/cgroup/" + controller;
    for (std::string_view group = line.substr(slash); true; group = group.substr(0, group.rfind('/'))) {
      const double value = read(root + std::string(group), modern);
      if (value > 0 && value < limit.value) limit = {value, root + std::string(line.substr(slash))};
      if (group.empty()) break;
    }
  }
  return limit;
}

double first_number(const std::string& path) {
  return std::strtoll(read_kernel_file(path).c_str(), nullptr, 10);
}

// The workers of a pool and the ranks of a job have one name. Slurm may give each rank a group of its own.
uint64_t processes_like_this(const std::string& group) {
  const std::string name = read_kernel_file("/proc/self/comm");
  const std::string processes = read_kernel_file(group + "/cgroup.procs");
  uint64_t count = 0;
  for (const std::string_view process : split(processes, '\n'))
    count += read_kernel_file("/proc/" + std::string(process) + "/comm") == name;
  return std::max(count, local_ranks());
}

double cores_of_quota(const std::string& group, bool modern) {
  if (!modern) {
    const double quota = first_number(group + "/cpu.cfs_quota_us");
    return quota > 0 ? quota / first_number(group + "/cpu.cfs_period_us") : 0;
  }
  const std::string quota_and_period = read_kernel_file(group + "/cpu.max");
  char* period = nullptr;
  const double quota = std::strtoll(quota_and_period.c_str(), &period, 10);
  return quota > 0 ? quota / std::strtoll(period, nullptr, 10) : 0;
}

}  // namespace

uint64_t local_ranks() {
  return std::max({uint64_t{1}, number_in("MPI_LOCALNRANKS"), number_in("OMPI_COMM_WORLD_LOCAL_SIZE"),
                   number_in("SLURM_STEP_TASKS_PER_NODE")});
}

uint64_t cache_share_of_memory_limit() {
  const Limit limit = tightest("memory", [](const std::string& group, bool modern) {
    return first_number(group + (modern ? "/memory.max" : "/memory.limit_in_bytes"));
  });
  return limit.value == kNoLimit
             ? UINT64_MAX
             : static_cast<uint64_t>(limit.value) / kShare / processes_like_this(limit.own_group);
}

uint64_t share_of_cores() {
  static constinit std::atomic<uint64_t> known = 0;
  if (known != 0) return known;
  const uint64_t allocated = number_in("SLURM_CPUS_ON_NODE");
  const double cores = std::min<double>(allocated > 0 ? allocated : sysconf(_SC_NPROCESSORS_ONLN),
                                        std::ceil(tightest("cpu", cores_of_quota).value));
  return known = std::max<uint64_t>(1, static_cast<uint64_t>(std::max(cores, 1.0)) / local_ranks());
}

}  // namespace sds
