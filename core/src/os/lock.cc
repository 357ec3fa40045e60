#include "core/src/os/lock.h"

#include <pthread.h>

namespace sds {
namespace {

constinit std::mutex state_mutex;
constinit uint64_t forks = 0;

[[maybe_unused]] const int kForkHandlers =
    pthread_atfork([] { state_mutex.lock(); }, [] { state_mutex.unlock(); },
                   [] {
                     ++forks;
                     state_mutex.unlock();
                   });

}  // namespace

std::mutex& shared_state_mutex() { return state_mutex; }

uint64_t fork_depth() { return forks; }

}  // namespace sds
