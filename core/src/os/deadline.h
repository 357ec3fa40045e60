// Runs what may hang in a file system on another thread, so that the caller can stop waiting for it.
#pragma once

#include <functional>

namespace sds {

// False if `work` has not ended after so many seconds. It then goes on by itself, so it has to own all that
// it uses. It must not throw.
bool run_with_deadline(std::function<void()> work, double seconds);

// The same for a process that is exiting, perhaps in a signal handler: it takes no lock and does not
// allocate. `work` may only make system calls, and `argument` has to last as long as the process.
bool run_with_deadline_at_exit(void (*work)(void*), void* argument, double seconds) noexcept;

}  // namespace sds
