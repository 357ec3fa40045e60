#include "core/src/os/shared_memory.h"

#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <map>
#include <string>

#include "core/src/kernels/checksum.h"
#include "core/src/os/clock.h"
#include "core/src/os/file.h"
#include "core/src/os/limits.h"
#include "core/src/os/lock.h"
#include "core/src/os/memory_limits.h"
#include "core/src/os/threads.h"

namespace sds {
namespace {

// A segment that is marked for removal has no key. So the low bits of its size tell what it is for, and no
// other segment has to be attached.
constexpr uint64_t kSizeStep = 1 << 18;
constexpr double kPreparingSeconds = 0.05;  // for which its maker is waited for
constexpr mode_t kPrivate = 0600;
constexpr size_t kHugePageBytes = 2 << 20;
constexpr size_t kOnSmallPagesBytes = 2 * kHugePageBytes;  // at the start: many programs need no more
constexpr double kCompactingSeconds = 0.02;  // a huge page that takes longer is not worth having

size_t page_bytes() { return getpagesize(); }

// A process number means something only in its own namespace.
uint64_t scope_of(const SharedMemory::Wanted& wanted) {
  struct stat processes {};
  if (stat("/proc/self/ns/pid", &processes) != 0) return 0;
  const std::string text = std::string(wanted.purpose) + '\0' + std::string(wanted.home) + '\0' +
                           limited_memory_group() + '\0' + std::to_string(number_in("SLURM_JOB_ID"));
  return checksum(text.data(), text.size(), processes.st_ino) | 1;
}

// After mlockall, the kernel would fill the whole segment at once.
bool are_new_pages_locked() {
  void* page = mmap(nullptr, 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (page == MAP_FAILED) return true;
  unsigned char resident = 0;
  mincore(page, 1, &resident);
  munmap(page, 1);
  return (resident & 1) != 0;
}

// At the start of a huge page. Null if that fails.
std::byte* attach_aligned(int segment, size_t size) {
  const size_t room = (size / page_bytes() + 1) * page_bytes() + kHugePageBytes;
  auto* const first =
      static_cast<std::byte*>(mmap(nullptr, room, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  if (first == MAP_FAILED) return nullptr;
  std::byte* const start = first + -reinterpret_cast<uintptr_t>(first) % kHugePageBytes;
  if (shmat(segment, start, SHM_REMAP) != start) return munmap(first, room), nullptr;
  std::byte* const end = start + (size + page_bytes() - 1) / page_bytes() * page_bytes();
  munmap(first, start - first);
  munmap(end, first + room - end);
  return start;
}

bool is_own(const shmid_ds& status) {
  const ipc_perm& access = status.shm_perm;
  return access.__key == IPC_PRIVATE && access.cuid == geteuid() && access.uid == access.cuid &&
         (access.mode & 0777) == kPrivate;
}

}  // namespace

// A segment has a guard page, a page with this, the bytes, and another guard page. The guards keep a program
// that overruns a buffer from spoiling the data of others.
struct SharedMemory::Label {
  std::atomic<uint64_t> scope;  // 0 until it is prepared
  std::atomic<bool> is_retired;
  std::atomic<size_t> prepared_bytes;
};

SharedMemory::SharedMemory(std::byte* start, size_t size)
    : start_(start), size_(size / page_bytes() * page_bytes()), fork_depth_(fork_depth()) {}

SharedMemory::~SharedMemory() {
  if (is_mapped()) shmdt(start_);
}

std::unique_ptr<SharedMemory> SharedMemory::adopt(std::byte* start, size_t size) {
  if (start == nullptr) return nullptr;
  std::unique_ptr<SharedMemory> memory(new SharedMemory(start, size));
  madvise(start, size, MADV_DONTDUMP);
  const size_t last_page = memory->size_ - page_bytes();
  const bool is_safe = madvise(start, size, MADV_DONTFORK) == 0 && mprotect(start, 1, PROT_NONE) == 0 &&
                       mprotect(start + last_page, size - last_page, PROT_NONE) == 0;
  return is_safe ? std::move(memory) : nullptr;
}

// The oldest, so that processes that have each made one at the same time agree. Sizes need not be equal, as
// what is left of an address space differs a little between processes that are alike.
std::unique_ptr<SharedMemory> SharedMemory::find(uint64_t scope, uint64_t size) {
  std::map<int, shmid_ds> matching;
  shm_info all{};
  for (int index = shmctl(0, SHM_INFO, reinterpret_cast<shmid_ds*>(&all)); index >= 0; --index) {
    shmid_ds status{};
    const int segment = shmctl(index, SHM_STAT, &status);
    if (segment >= 0 && is_own(status) && status.shm_segsz % kSizeStep == size % kSizeStep &&
        3 * status.shm_segsz >= 2 * size && 2 * status.shm_segsz <= 3 * size)
      matching[segment] = status;
  }
  for (const auto& [segment, status] : matching) {
    const bool has_maker = kill(status.shm_cpid, 0) == 0;
    // It was killed just before it would have marked the segment, which is still empty.
    if (!has_maker && status.shm_nattch == 0) shmctl(segment, IPC_RMID, nullptr);
    std::unique_ptr<SharedMemory> memory = adopt(attach_aligned(segment, status.shm_segsz), status.shm_segsz);
    if (!memory) continue;
    const double end = now() + kPreparingSeconds;
    while (memory->label().scope == 0 && has_maker && now() < end) usleep(100);
    if (memory->label().scope == scope && !memory->is_retired()) return memory;
  }
  return nullptr;
}

std::unique_ptr<SharedMemory> SharedMemory::attach(const Wanted& wanted) {
  const uint64_t scope = scope_of(wanted);
  if (scope == 0 || are_new_pages_locked()) return nullptr;
  const size_t size = ((wanted.bytes + 3 * page_bytes()) / kSizeStep + 1) * kSizeStep + scope % kSizeStep;
  if (auto found = find(scope, size)) return found;
  std::unique_ptr<SharedMemory> made;
  {
    const SignalsBlocked blocked;
    const int segment = shmget(IPC_PRIVATE, size, kPrivate | SHM_NORESERVE);
    if (segment < 0) return nullptr;
    std::byte* const start = attach_aligned(segment, size);
    const bool is_marked = shmctl(segment, IPC_RMID, nullptr) == 0;
    if (!(made = adopt(start, size)) || !is_marked) return nullptr;
  }
  if (wanted.prepare) wanted.prepare(made->bytes().data());
  made->label().scope = scope;
  auto oldest = find(scope, size);
  return oldest ? std::move(oldest) : std::move(made);
}

SharedMemory::Label& SharedMemory::label() const { return *reinterpret_cast<Label*>(start_ + page_bytes()); }

bool SharedMemory::is_mapped() const { return fork_depth_ == fork_depth(); }

std::span<std::byte> SharedMemory::bytes() const {
  return {start_ + 2 * page_bytes(), size_ - 3 * page_bytes()};
}

void SharedMemory::prepare_up_to(const std::byte* end, const std::byte* limit) const {
  constexpr int kCollapse = 25;  // MADV_COLLAPSE, from Linux 6.1
  const size_t used = end - start_;
  size_t first = label().prepared_bytes;
  if (!has_huge_pages_ || used < kOnSmallPagesBytes || used + kHugePageBytes < first) return;
  const size_t ahead = kHugePageBytes + std::clamp(used / 8, kHugePageBytes, 4 * kHugePageBytes);
  const size_t last = std::min<size_t>(used + ahead, limit - start_) / kHugePageBytes * kHugePageBytes;
  if (last <= first || !label().prepared_bytes.compare_exchange_strong(first, last)) return;
  first = std::max(first, kOnSmallPagesBytes);
  if (last <= first) return;
  if (read_kernel_file("/sys/kernel/mm/transparent_hugepage/enabled").find("[never]") != std::string::npos) {
    has_huge_pages_ = false;
    return;
  }
  // The kernel makes one only where there is a small page already.
  for (size_t at = first; at < last; at += kHugePageBytes)
    [[maybe_unused]] const char touched = *reinterpret_cast<volatile char*>(start_ + at);
  const double due =
      seconds_on(CLOCK_THREAD_CPUTIME_ID) + kCompactingSeconds * (last - first) / kHugePageBytes;
  const bool is_refused = madvise(start_ + first, last - first, kCollapse) != 0 && errno != EAGAIN;
  if (is_refused || seconds_on(CLOCK_THREAD_CPUTIME_ID) > due) has_huge_pages_ = false;
}

void SharedMemory::release(std::span<std::byte> range) const {
  const size_t page = page_bytes();
  const size_t first = (range.data() - start_ + page - 1) / page * page;
  const size_t end = (range.data() - start_ + range.size()) / page * page;
  if (first < end) madvise(start_ + first, end - first, MADV_REMOVE);
  if (first <= label().prepared_bytes && label().prepared_bytes <= end)
    label().prepared_bytes = (first / kHugePageBytes + 1) * kHugePageBytes;
}

void SharedMemory::retire() const { label().is_retired = true; }

bool SharedMemory::is_retired() const { return label().is_retired; }

}  // namespace sds
