// Preloaded, it fails the Nth write, sync or rename below a folder, counted over all processes.
// FAIL_BELOW is the folder, FAIL_AT is N, and FAIL_COUNTER a file that gets a byte for each such call.
// With FAIL_BY_SIGKILL, the process dies there.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

static int fails(const char* path) {
  const char* below = getenv("FAIL_BELOW");
  if (below == NULL || strncmp(path, below, strlen(below)) != 0 || strstr(path, "/run/")) return 0;
  const int counter = open(getenv("FAIL_COUNTER"), O_WRONLY | O_APPEND | O_CREAT, 0600);
  syscall(SYS_write, counter, ".", 1);
  const off_t number = lseek(counter, 0, SEEK_CUR);
  close(counter);
  if (number != atol(getenv("FAIL_AT"))) return 0;
  if (getenv("FAIL_BY_SIGKILL") != NULL) raise(SIGKILL);
  errno = ENOSPC;
  return 1;
}

static int descriptor_fails(int descriptor) {
  char link[32], path[PATH_MAX] = {0};
  snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
  return descriptor > STDERR_FILENO && readlink(link, path, sizeof path - 1) > 0 && fails(path);
}

#define NEXT(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))

ssize_t write(int file, const void* data, size_t bytes) {
  return descriptor_fails(file) ? -1 : NEXT(write)(file, data, bytes);
}
ssize_t pwrite(int file, const void* data, size_t bytes, off_t at) {
  return descriptor_fails(file) ? -1 : NEXT(pwrite)(file, data, bytes, at);
}
ssize_t pwrite64(int file, const void* data, size_t bytes, off64_t at) {
  return pwrite(file, data, bytes, at);
}
int fsync(int file) { return descriptor_fails(file) ? -1 : NEXT(fsync)(file); }
int fdatasync(int file) { return descriptor_fails(file) ? -1 : NEXT(fdatasync)(file); }

int rename(const char* from, const char* to) {
  char path[PATH_MAX];
  return realpath(from, path) != NULL && fails(path) ? -1 : NEXT(rename)(from, to);
}
