#include "core/src/os/limits.h"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstdlib>
#include <string>

#include "core/src/os/control_groups.h"
#include "core/src/os/file.h"

namespace sds {
namespace {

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

uint64_t number_in(const char* variable) {
  const char* value = secure_getenv(variable);
  return value != nullptr ? std::strtoull(value, nullptr, 10) : 0;
}

uint64_t process_status(size_t field) {
  const std::string status = read_kernel_file("/proc/self/stat");
  const auto fields =
      split(std::string_view(status).substr(status.rfind(')') + 1), ' ');  // the name may have spaces
  return field - 3 < fields.size() ? std::strtoull(fields[field - 3].data(), nullptr, 10) : 0;
}

bool is_going_on(int thread) {
  const std::string status = read_kernel_file("/proc/" + std::to_string(thread) + "/stat");
  const size_t state = status.rfind(") ");
  return state != std::string::npos && std::string_view("RDS").find(status[state + 2]) != std::string::npos;
}

uint64_t local_ranks() {
  return std::max({uint64_t{1}, number_in("MPI_LOCALNRANKS"), number_in("OMPI_COMM_WORLD_LOCAL_SIZE"),
                   number_in("SLURM_STEP_TASKS_PER_NODE")});
}

uint64_t cores_of_job() {
  static constinit std::atomic<uint64_t> known = 0;
  if (known != 0) return known;
  const uint64_t allocated = number_in("SLURM_CPUS_ON_NODE");
  const double cores = std::min<double>(allocated > 0 ? allocated : sysconf(_SC_NPROCESSORS_ONLN),
                                        std::ceil(tightest_limit("cpu", cores_of_quota).value));
  return known = static_cast<uint64_t>(std::max(cores, 1.0));
}

}  // namespace sds
