#include "core/src/os/many_files.h"

#include <algorithm>
#include <ctime>

#include "core/src/os/clock.h"
#include "core/src/os/threads.h"

namespace sds {
namespace {

constexpr double kTrialSeconds = 200e-6;
constexpr double kSecondsPerFileThread = 500e-6;  // less does not repay starting one
constexpr double kMostWaiting = 32;

double thread_seconds() { return seconds_on(CLOCK_THREAD_CPUTIME_ID); }

}  // namespace

void for_each_file(size_t count, const std::function<void(size_t)>& work) {
  if (count == 1) return work(0);
  for (size_t done = 0; done < count;) {
    const double began = now();
    const double computed = thread_seconds();
    const size_t first = done;
    do {
      work(done++);
    } while (done < count && now() < began + kTrialSeconds);
    const double spent = now() - began;
    const double busy_share = std::clamp((thread_seconds() - computed) / spent, 1 / kMostWaiting, 1.0);
    const double left = spent / (done - first) * (count - done);
    const auto threads = static_cast<size_t>(std::min(
        {left / kSecondsPerFileThread, useful_threads(allowed_threads()) / busy_share, kMostWaiting}));
    if (threads < 2) continue;
    return run_on_threads(count - done, std::min(threads, count - done),
                          [&](size_t, size_t item) { work(done + item); });
  }
}

}  // namespace sds
