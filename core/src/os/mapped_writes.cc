#include "core/src/os/mapped_writes.h"

#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>
#include <ctime>

#include "core/src/os/env.h"
#include "core/src/os/mounts.h"

namespace sds {
namespace {

constexpr time_t kWritebackSeconds = 60;  // by when the kernel has written a file back by itself
constexpr uint64_t kBriefBytes = 4 << 20;

// Its owner gets a read lease only while nobody has the file open or mapped for writing. A writer that comes
// in that instant raises a signal, so it is one that is ignored by default.
bool has_no_writer(int descriptor) {
  if (fcntl(descriptor, F_SETSIG, SIGURG) != 0 || fcntl(descriptor, F_SETLEASE, F_RDLCK) != 0) return false;
  fcntl(descriptor, F_SETLEASE, F_UNLCK);
  return true;
}

bool has_few_dirty_pages(int descriptor) {
  constexpr long kCachestat = 451;  // on every processor, from Linux 6.5
  const uint64_t whole_file[2] = {};
  struct {
    uint64_t cached, dirty, writeback, evicted, recently_evicted;
  } pages{};
  return syscall(kCachestat, descriptor, whole_file, &pages, 0) == 0 &&
         (pages.dirty + pages.writeback) * getpagesize() <= kBriefBytes;
}

}  // namespace

bool expose_mapped_writes(int descriptor, Waiting waiting) {
  Env& env = Env::get();
  struct stat status {};
  if (env.fstat(descriptor, &status) != 0) return false;
  const Pages pages = pages_of(status.st_dev);
  if (pages == Pages::kOnlyInMemory) return false;
  const bool own = pages == Pages::kOwn;
  if (status.st_ctim.tv_sec + kWritebackSeconds > time(nullptr)) {
    if (own && has_no_writer(descriptor)) return true;
    if (waiting == Waiting::kBrief && static_cast<uint64_t>(status.st_size) > kBriefBytes &&
        !(own && has_few_dirty_pages(descriptor)))
      return false;
  }
  constexpr unsigned kAll = SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WRITE | SYNC_FILE_RANGE_WAIT_AFTER;
  // A file system that cannot sync, such as SquashFS, cannot be written either.
  return own ? env.sync_file_range(descriptor, 0, 0, kAll) == 0
             : env.fsync(descriptor) == 0 || errno == EINVAL || errno == EROFS;
}

}  // namespace sds
