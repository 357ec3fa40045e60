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

void Home::require(std::function<void()> work, const std::atomic<uint64_t>* progress) {
  if (local_) return work();
  if (!is_answering()) throw NotAnswering();
  struct Result {
    std::exception_ptr failure;
    std::atomic<bool> ended;
  };
  const auto result = std::make_shared<Result>();
  auto work_and_tell = [work = std::move(work), result, silent_until = silent_until_] {
    try {
      work();
    } catch (const std::exception&) {
      result->failure = std::current_exception();
    }
    result->ended = true;
    *silent_until = 0;
  };
  if (!run_with_deadline(std::move(work_and_tell), kHomeDeadlineSeconds, progress)) {
    *silent_until_ = now() + kSecondsBetweenTries;
    if (result->ended) *silent_until_ = 0;
    throw NotAnswering();
  }
  if (result->failure) std::rethrow_exception(result->failure);
}

bool Home::run(std::function<void()> work) noexcept {
  try {
    require(std::move(work));
    return true;
  } catch (const std::exception&) {
    return false;
  }
}

bool Home::run_at_exit(void (*work)(void*), void* argument) noexcept {
  if (local_) return work(argument), true;
  if (is_answering() && run_with_deadline_at_exit(work, argument, kHomeDeadlineSeconds)) return true;
  *silent_until_ = now() + kSecondsBetweenTries;
  return false;
}

}  // namespace sds
