#include "core/src/os/descriptors.h"

#include <dirent.h>
#include <fcntl.h>

#include <algorithm>
#include <memory>

#include "core/src/os/env.h"
#include "core/src/os/file.h"

namespace sds {

std::vector<int> open_descriptors() {
  const std::unique_ptr<DIR, int (*)(DIR*)> folder(opendir("/proc/self/fd"), closedir);
  std::vector<int> descriptors;
  while (const dirent* entry = folder ? readdir(folder.get()) : nullptr)
    if (entry->d_name[0] != '.') descriptors.push_back(std::atoi(entry->d_name));
  return descriptors;
}

bool PosixLocks::has_any_on(uint64_t inode) const {
  struct stat status {};
  struct flock lock = {.l_type = F_WRLCK};
  if (held_ >= 0 && Env::get().identify(held_, &status) == 0 && status.st_ino == inode &&
      fcntl(held_, F_OFD_GETLK, &lock) == 0 && lock.l_type == F_UNLCK)
    return false;
  if (const std::lock_guard guard(mutex_); !descriptors_) descriptors_.emplace();
  return descriptors_->has_posix_lock(inode);
}

Descriptors::Descriptors() {
  for (const int descriptor : open_descriptors()) {
    if (struct stat status{}; Env::get().identify(descriptor, &status) == 0)
      by_inode_.emplace(status.st_ino, Entry{descriptor, status.st_dev});
  }
}

template <class Test>
bool Descriptors::has_any(uint64_t inode, const Test& test) const {
  const auto [first, end] = by_inode_.equal_range(inode);
  return std::any_of(first, end, [&](const auto& each) { return test(each.second); });
}

bool Descriptors::has_open(const struct stat& file) const {
  return has_any(file.st_ino, [&](const Entry& entry) { return entry.device == file.st_dev; });
}

bool Descriptors::has_open_for_writing(const struct stat& file) const {
  return by_inode_.empty() || has_any(file.st_ino, [&](const Entry& entry) {
           return entry.device == file.st_dev && (fcntl(entry.descriptor, F_GETFL) & O_ACCMODE) == O_RDWR;
         });
}

// F_GETLK would ask a server, and shows only one of the locks on a file.
bool Descriptors::has_posix_lock(uint64_t inode) const {
  return by_inode_.empty() || has_any(inode, [](const Entry& entry) {
           return read_kernel_file("/proc/self/fdinfo/" + std::to_string(entry.descriptor)).find("POSIX") !=
                  std::string::npos;
         });
}

}  // namespace sds
