// How little of its memory a program has to spare for SDS. What it will need later cannot be told, so SDS
// takes a small share of each limit, and of what is left under it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

namespace sds {

// What this process may keep; past `wanted`, it may be an underestimate. The limits of its job and of its
// host are shared with the processes like it. It reads some kernel files.
uint64_t share_of_memory(uint64_t wanted);

// What so many processes may keep in memory that they share, and how much of it this one may map.
uint64_t memory_to_share(uint64_t processes);
uint64_t address_space_to_share();
// The innermost control group with a limit on memory. Empty if there is none.
std::string limited_memory_group();

// What one read may use for a while, up to `wanted`. It reads no file if that is little.
uint64_t working_memory(uint64_t wanted);

// A thread takes address space for its stack and for an arena of malloc, which the process never gets back.
// These read no file.
size_t threads_within_address_space();  // with the caller's own, so at least 1
bool has_room_for_a_thread();           // one that SDS cannot do without

// Whether this process is a fork that has run no other program since, as a pool's workers are.
bool is_forked();

}  // namespace sds
