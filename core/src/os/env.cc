#include "core/src/os/env.h"

#include <fcntl.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>

namespace sds {
namespace {

struct RealEnv final : Env {};
constinit RealEnv real_env;

}  // namespace

constinit Env* Env::current_ = &real_env;

void Env::replace(Env* env) { current_ = env != nullptr ? env : &real_env; }

int Env::open(const char* path, int flags) {
  // O_NONBLOCK: a FIFO in a file's place must not hang the program.
  const int descriptor = ::open(path, flags | O_CLOEXEC | O_NONBLOCK | O_NOCTTY, 0666);
  if (descriptor < 0 || descriptor > STDERR_FILENO) return descriptor;
  // The program has closed a standard stream, and may want its number back.
  const int higher = fcntl(descriptor, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
  ::close(descriptor);
  return higher;
}

int Env::close(int descriptor) { return ::close(descriptor); }
ssize_t Env::read(int descriptor, void* to, size_t bytes) { return ::read(descriptor, to, bytes); }
ssize_t Env::pread(int descriptor, void* to, size_t bytes, uint64_t offset) {
  return ::pread(descriptor, to, bytes, offset);
}
ssize_t Env::write(int descriptor, const void* from, size_t bytes) {
  return ::write(descriptor, from, bytes);
}
ssize_t Env::pwrite(int descriptor, const void* from, size_t bytes, uint64_t offset) {
  return ::pwrite(descriptor, from, bytes, offset);
}
int Env::fstat(int descriptor, struct stat* status) { return ::fstat(descriptor, status); }
int Env::identify(int descriptor, struct stat* status) {
  struct statx found {};
  if (statx(descriptor, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_INO, &found) != 0)
    return ::fstat(descriptor, status);  // an old container's filter refuses statx
  status->st_dev = makedev(found.stx_dev_major, found.stx_dev_minor);
  status->st_ino = found.stx_ino;
  return 0;
}
int Env::stat(const char* path, struct stat* status) { return ::stat(path, status); }
int Env::access(const char* path, int rights) { return ::access(path, rights); }
ssize_t Env::readlink(const char* path, char* to, size_t bytes) { return ::readlink(path, to, bytes); }
char* Env::realpath(const char* path, char* to) { return ::realpath(path, to); }
int Env::rename(const char* from, const char* to) { return ::rename(from, to); }
int Env::unlink(const char* path) { return ::unlink(path); }
int Env::fchmod(int descriptor, mode_t mode) { return ::fchmod(descriptor, mode); }
int Env::fadvise(int descriptor, uint64_t offset, uint64_t bytes, int advice) {
  return posix_fadvise(descriptor, offset, bytes, advice);
}
int Env::fallocate(int descriptor, uint64_t bytes) { return ::fallocate(descriptor, 0, 0, bytes); }
int Env::fsync(int descriptor) { return ::fsync(descriptor); }
int Env::sync_file_range(int descriptor, uint64_t offset, uint64_t bytes, unsigned flags) {
  return ::sync_file_range(descriptor, offset, bytes, flags);
}

}  // namespace sds
