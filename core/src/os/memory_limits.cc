#include "core/src/os/memory_limits.h"

#include <pthread.h>
#include <sys/resource.h>

#include <algorithm>
#include <atomic>

#include "core/src/os/control_groups.h"
#include "core/src/os/file.h"
#include "core/src/os/limits.h"
#include "core/src/os/lock.h"

namespace sds {
namespace {

constexpr double kShareOfMemory = 1.0 / 16;
constexpr double kShareOfAddressSpace = 1.0 / 32;  // for tiles, and as much for each of two kinds of thread
constexpr double kShareOfWhatIsLeft = 1.0 / 4;
constexpr uint64_t kLittleBytes = 4 << 20;
constexpr double kArenaBytes = 64 << 20;

double limit_on(int resource) {
  rlimit limit{};
  return getrlimit(resource, &limit) == 0 ? std::min<double>(limit.rlim_cur, kNoLimit) : kNoLimit;
}

double number_after(const std::string& text, const std::string& name) {
  const size_t found = ("\n" + text).find("\n" + name);
  return found != std::string::npos ? std::strtod(text.c_str() + found + name.size(), nullptr) : 0;
}

double share_of(double limit, double share, double used) {
  return std::max(1.0, std::min(limit * share, (limit - used) * kShareOfWhatIsLeft));
}

double share_of_address_space(int resource, const std::string& field) {
  const double limit = limit_on(resource);
  if (limit == kNoLimit) return kNoLimit;
  return share_of(limit, kShareOfAddressSpace,
                  1024 * number_after(read_kernel_file("/proc/self/status"), field));
}

double share_of_group(const std::string& group, bool modern) {
  double limit = kNoLimit;
  for (const char* name : {modern ? "/memory.max" : "/memory.limit_in_bytes", "/memory.high"}) {
    if (const double bytes = first_number(group + name); bytes > 0) limit = std::min(limit, bytes);
  }
  if (limit == kNoLimit) return 0;
  const std::string use = read_kernel_file(group + "/memory.stat");
  const double used = modern ? number_after(use, "anon ") + number_after(use, "shmem ")
                             : number_after(use, "total_rss ") + number_after(use, "total_shmem ");
  return share_of(limit, kShareOfMemory, used);
}

// A scheduler without control groups watches the job, and kills it.
double limit_of_job() {
  const double mebibytes = std::max(number_in("SLURM_MEM_PER_NODE"),
                                    number_in("SLURM_MEM_PER_CPU") * number_in("SLURM_CPUS_ON_NODE"));
  return std::min(mebibytes > 0 ? mebibytes * (1 << 20) : kNoLimit, limit_on(RLIMIT_RSS));
}

double share_of_host() {
  const double available = 1024 * number_after(read_kernel_file("/proc/meminfo"), "MemAvailable:");
  return available > 0 ? available * kShareOfWhatIsLeft : kNoLimit;
}

// The workers of a pool and the ranks of a job have one name. Slurm may give each rank a group of its own.
double share_among_workers(double shared, const std::string& group, uint64_t wanted) {
  const std::string listed = read_kernel_file(group + "/cgroup.procs");
  const std::vector<std::string_view> processes = split(listed, '\n');
  uint64_t workers = processes.size();
  if (shared < static_cast<double>(wanted) * workers) {
    const std::string name = read_kernel_file("/proc/self/comm");
    workers = std::count_if(processes.begin(), processes.end(), [&](std::string_view process) {
      return read_kernel_file("/proc/" + std::string(process) + "/comm") == name;
    });
  }
  return shared / std::max(workers, local_ranks());
}

double threads_in_share() {
  const double limit = std::min(limit_on(RLIMIT_AS), limit_on(RLIMIT_DATA));
  size_t stack_bytes = 0;
  if (pthread_attr_t defaults; limit < kNoLimit && pthread_getattr_default_np(&defaults) == 0) {
    pthread_attr_getstacksize(&defaults, &stack_bytes);
    pthread_attr_destroy(&defaults);
  }
  return limit * kShareOfAddressSpace / (stack_bytes + kArenaBytes);
}

}  // namespace

uint64_t share_of_memory(uint64_t wanted) {
  const GroupLimit group = tightest_limit("memory", share_of_group);
  const double shared = std::min({group.value, limit_of_job() * kShareOfMemory, share_of_host()});
  return static_cast<uint64_t>(std::min({share_among_workers(shared, group.own_group, wanted),
                                         share_of_address_space(RLIMIT_AS, "VmSize:"),
                                         share_of_address_space(RLIMIT_DATA, "VmData:")}));
}

uint64_t memory_to_share(uint64_t processes) {
  const double group = tightest_limit("memory", share_of_group).value;
  // A scheduler that only watches adds up the processes, and so counts a shared page for each.
  const double job =
      limit_of_job() * kShareOfMemory / (group < kNoLimit ? 1 : std::max<uint64_t>(1, processes));
  return static_cast<uint64_t>(std::min({group, job, share_of_host()}));
}

uint64_t address_space_to_share() {
  return static_cast<uint64_t>(share_of_address_space(RLIMIT_AS, "VmSize:") / 2);
}

std::string limited_memory_group() { return tightest_limit("memory", share_of_group).limited_group; }

uint64_t working_memory(uint64_t wanted) {
  return wanted <= kLittleBytes ? wanted : std::clamp(share_of_memory(wanted), kLittleBytes, wanted);
}

size_t threads_within_address_space() { return static_cast<size_t>(std::max(1.0, threads_in_share())); }

bool has_room_for_a_thread() { return 2 * threads_in_share() >= 1; }

bool is_forked() {
  constexpr uint64_t kForkedWithoutExec = 0x40;      // PF_FORKNOEXEC
  static constinit std::atomic<uint64_t> flags = 0;  // a guarded static could be left locked by a fork
  if (fork_depth() == 0 && flags == 0) flags = process_status(9) | 1;
  return fork_depth() > 0 || (flags & kForkedWithoutExec) != 0;
}

}  // namespace sds
