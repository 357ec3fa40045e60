// This process's share of the processors that a job or a container may use.
#pragma once

#include <cstddef>
#include <cstdint>

namespace sds {

// The cores of the job on this host, or as many as its quota is worth. At least 1.
uint64_t cores_of_job();

// On this host, by the launcher's variables. At least 1.
uint64_t local_ranks();

// A field of /proc/self/stat, numbered as in proc(5). 0 if it cannot be read.
uint64_t process_status(size_t field);

// False if the thread, of any process, has ended or is stopped.
bool is_going_on(int thread);

// 0 if the variable is not set.
uint64_t number_in(const char* variable);

}  // namespace sds
