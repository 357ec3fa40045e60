#include "core/src/os/appending.h"

#include <fcntl.h>
#include <sys/resource.h>

#include <cstring>

#include "core/src/kernels/checksum.h"
#include "core/src/os/env.h"
#include "core/src/os/file.h"

namespace sds {
namespace {

void let_go(KeptFile& kept) {
  if (kept.descriptor >= 0) Env::get().close(kept.descriptor);
  kept = {};
}

bool open_kept(const char* path, bool for_group, KeptFile& kept) {
  Env& env = Env::get();
  const uint64_t name = checksum(path, std::strlen(path));
  if (kept.descriptor >= 0 && !is_same_file(kept.descriptor, kept.device, kept.inode)) kept = {};
  if (kept.descriptor >= 0 && kept.path == name) return true;
  let_go(kept);
  struct stat status {};
  kept.descriptor = env.open(path, O_WRONLY | O_CREAT | O_APPEND);
  if (kept.descriptor < 0 || env.fstat(kept.descriptor, &status) != 0) return false;
  if (for_group && (status.st_mode & (S_IRGRP | S_IWOTH)) != S_IRGRP) env.fchmod(kept.descriptor, 0640);
  kept = {kept.descriptor, status.st_dev, status.st_ino, name, static_cast<uint64_t>(status.st_size)};
  return true;
}

}  // namespace

bool append_to_file(const char* path, std::string_view bytes, Appending how, KeptFile& kept) noexcept {
  Env& env = Env::get();
  rlimit limit{};
  getrlimit(RLIMIT_FSIZE, &limit);  // past it, a write raises SIGXFSZ
  const bool written =
      open_kept(path, how.for_group, kept) && kept.bytes + bytes.size() <= limit.rlim_cur &&
      env.write(kept.descriptor, bytes.data(), bytes.size()) == static_cast<ssize_t>(bytes.size());
  if (written && how.keep_open) {
    // Otherwise NFS would hold it back.
    env.sync_file_range(kept.descriptor, kept.bytes, bytes.size(), SYNC_FILE_RANGE_WRITE);
    kept.bytes += bytes.size();
  } else {
    let_go(kept);
  }
  return written;
}

bool append_to_file(const char* path, std::string_view bytes, Appending how) noexcept {
  KeptFile none;
  return append_to_file(path, bytes, {how.for_group, false}, none);
}

}  // namespace sds
