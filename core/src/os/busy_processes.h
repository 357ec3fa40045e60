// Which processes of a job are reading through SDS on this host, and on which cores. The host's load does not
// tell that to a pool that is confined to a few cores of many.
#pragma once

#include <sched.h>

#include <cstddef>
#include <string_view>

namespace sds {

// Enters this process, once. Until then the other two functions know of no process.
void join_busy_processes(std::string_view home);
// This process counts as busy for a moment.
void announce_work();

struct BusyProcesses {
  size_t all = 1;
  size_t on_these_cores = 1;  // that may run on any of them
};
// Both counts have this process.
BusyProcesses busy_processes(const cpu_set_t& cores);

}  // namespace sds
