// One lock guards all that threads share in the read path. It is held only for bookkeeping: never across I/O,
// decoding or a call into HDF5. So nobody waits long for it, and a fork can take it to find all in order.
#pragma once

#include <cstdint>
#include <mutex>

namespace sds {

std::mutex& shared_state_mutex();

// Not recursive.
class Lock {
 public:
  Lock() : guard_(shared_state_mutex()) {}

 private:
  std::lock_guard<std::mutex> guard_;
};

// 0 in the process that loaded the core, and one more in the child of each fork.
uint64_t fork_depth();

}  // namespace sds
