// Runs what may hang in a file system on another thread, so that the caller can stop waiting for it.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>

namespace sds {

// False if `work` has gone so many seconds without computing or adding to `progress`. It then goes on by
// itself, so it has to own all that it uses. It must not throw. Throws std::bad_alloc if there is no room
// for a thread.
bool run_with_deadline(std::function<void()> work, double seconds, const std::atomic<uint64_t>* progress);

// Does not wait at all. It throws like the above.
void run_in_background(std::function<void()> work);

// As run_with_deadline, for a process that is exiting, perhaps in a signal handler: it takes no lock and does
// not allocate. `work` may only make system calls, and `argument` has to last as long as the process.
bool run_with_deadline_at_exit(void (*work)(void*), void* argument, double seconds) noexcept;

}  // namespace sds
