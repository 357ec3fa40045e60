#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <string>

namespace sds {

// SDS_HOME, as the read path reaches it for routes and traces. On shared storage that happens on another
// thread and with a deadline, so that a home that hangs holds up no read that can do without it. Thread-safe.
class Home {
 public:
  // With an empty path there is no home.
  explicit Home(std::string path);

  const std::string& path() const { return path_; }
  bool is_local() const { return local_; }
  std::string replica_folder(uint64_t id) const;

  // Runs `work`, which must not throw and has to own all that it uses. False if the home does not answer:
  // then `work` may run later or never.
  bool run(std::function<void()> work);
  // The same while the process exits: see run_with_deadline_at_exit.
  bool run_at_exit(void (*work)(void*), void* argument) noexcept;
  // False while earlier work is still hanging. It takes no lock.
  bool is_answering() const;

 private:
  const std::string path_;
  const bool local_;
  // It is shared with the work, which clears it if it ends after all.
  const std::shared_ptr<std::atomic<double>> silent_until_ = std::make_shared<std::atomic<double>>(0);
};

}  // namespace sds
