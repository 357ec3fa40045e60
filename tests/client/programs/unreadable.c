// Preloaded, it fails the first FAIL_TIMES reads of files whose path holds FAIL_NAME, with the error
// FAIL_ERRNO.
#define _GNU_SOURCE
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

ssize_t pread(int descriptor, void* to, size_t bytes, off_t offset) {
  static int failures;
  char link[32], path[4096] = {0};
  sprintf(link, "/proc/self/fd/%d", descriptor);
  if (readlink(link, path, sizeof path - 1) > 0 && strstr(path, getenv("FAIL_NAME")) &&
      failures++ < atoi(getenv("FAIL_TIMES"))) {
    errno = atoi(getenv("FAIL_ERRNO"));
    return -1;
  }
  return syscall(SYS_pread64, descriptor, to, bytes, offset);
}
