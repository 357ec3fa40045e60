#include "core/src/os/home.h"

#include "core/src/kernels/checksum.h"
#include "core/src/os/clock.h"
#include "core/src/os/deadline.h"
#include "core/src/os/mounts.h"

namespace sds {

constexpr double kHomeDeadlineSeconds = 1;
constexpr double kSecondsBetweenTries = 600;  // in the child of a fork, the work that hangs never ends

Home::Home(std::string path) : path_(std::move(path)), local_(path_.empty() || is_on_local_storage(path_)) {}

std::string Home::replica_folder(uint64_t id) const { return path_ + "/replicas/" + hexadecimal(id); }

bool Home::is_answering() const { return local_ || now() >= *silent_until_; }

bool Home::run(std::function<void()> work) {
  if (local_) return work(), true;
  if (!is_answering()) return false;
  const auto ended = std::make_shared<std::atomic<bool>>(false);
  const auto work_and_tell = [work = std::move(work), ended, silent_until = silent_until_] {
    work();
    *ended = true;
    *silent_until = 0;
  };
  if (run_with_deadline(work_and_tell, kHomeDeadlineSeconds)) return true;
  *silent_until_ = now() + kSecondsBetweenTries;
  if (*ended) *silent_until_ = 0;
  return false;
}

bool Home::run_at_exit(void (*work)(void*), void* argument) noexcept {
  if (local_) return work(argument), true;
  if (is_answering() && run_with_deadline_at_exit(work, argument, kHomeDeadlineSeconds)) return true;
  *silent_until_ = now() + kSecondsBetweenTries;
  return false;
}

}  // namespace sds
