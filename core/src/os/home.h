#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <string>
#include <system_error>

namespace sds {

struct NotAnswering : std::system_error {
  NotAnswering() : std::system_error(ETIMEDOUT, std::generic_category(), "SDS_HOME") {}
};

// SDS_HOME, as the read path gets at it. On shared storage that happens on another thread and with a
// deadline, so that a home that hangs holds up no read. Thread-safe.
class Home {
 public:
  // With an empty path there is no home.
  explicit Home(std::string path);

  const std::string& path() const { return path_; }
  bool is_local() const { return local_; }
  std::string replica_folder(uint64_t id) const;

  // Runs `work`, and throws what that does. It has to own all that it uses: after NotAnswering it may still
  // go on. Work that waits for many requests counts them in `progress`.
  void require(std::function<void()> work, const std::atomic<uint64_t>* progress = nullptr);
  // The same, for its result.
  template <class Work>
  auto get(Work work) {
    if (local_) return work();
    const auto result = std::make_shared<decltype(work())>();
    require([result, work = std::move(work)] { *result = work(); });
    return std::move(*result);
  }
  // False where `require` would throw.
  bool run(std::function<void()> work) noexcept;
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
