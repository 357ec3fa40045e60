#include "core/src/os/memory_limit.h"

#include <algorithm>
#include <cstdlib>
#include <string>

#include "core/src/os/file.h"

namespace sds {
namespace {

constexpr uint64_t kShare = 8;
constexpr uint64_t kUnlimited = uint64_t{1} << 62;  // how version 1 spells it, about

// The workers of a pool and the ranks of a job have one name. Slurm may give each rank a group of its own.
uint64_t processes_like_this(const std::string& group) {
  const std::string name = read_kernel_file("/proc/self/comm");
  uint64_t count = 0;
  const std::string processes = read_kernel_file(group + "/cgroup.procs");
  for (const std::string_view process : split(processes, '\n'))
    count += read_kernel_file("/proc/" + std::string(process) + "/comm") == name;
  for (const char* ranks : {"MPI_LOCALNRANKS", "OMPI_COMM_WORLD_LOCAL_SIZE", "SLURM_STEP_TASKS_PER_NODE"}) {
    if (const char* value = secure_getenv(ranks)) count = std::max<uint64_t>(count, std::atoi(value));
  }
  return std::max<uint64_t>(count, 1);
}

uint64_t share_in(const std::string& root, std::string_view group, const char* limit_name) {
  uint64_t limit = kUnlimited;
  for (std::string_view above = group; true; above = above.substr(0, above.rfind('/'))) {
    const uint64_t own =
        std::strtoull(read_kernel_file(root + std::string(above) + limit_name).c_str(), nullptr, 10);
    if (own > 0) limit = std::min(limit, own);
    if (above.empty()) break;
  }
  return limit == kUnlimited ? UINT64_MAX : limit / kShare / processes_like_this(root + std::string(group));
}

}  // namespace

uint64_t cache_share_of_memory_limit() {
  uint64_t share = UINT64_MAX;
  const std::string groups = read_kernel_file("/proc/self/cgroup");
  for (const std::string_view line : split(groups, '\n')) {
    const size_t slash = line.find('/');
    if (slash == std::string_view::npos) continue;
    if (line.starts_with("0::")) {
      share = std::min(share, share_in("/sys/fs/cgroup", line.substr(slash), "/memory.max"));
    } else if (line.substr(0, slash).find("memory") != std::string_view::npos) {
      share =
          std::min(share, share_in("/sys/fs/cgroup/memory", line.substr(slash), "/memory.limit_in_bytes"));
    }
  }
  return share;
}

}  // namespace sds
