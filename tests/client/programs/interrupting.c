// Preloaded: a process whose INTERRUPTION names a signal raises it once, as it is about to read a chunk.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

ssize_t pread(int descriptor, void* to, size_t bytes, off_t offset) {
  static int has_raised;
  const char* number = getenv("INTERRUPTION");
  if (number != NULL && bytes > 100000 && !has_raised++) {
    raise(atoi(number));
    if (getenv("FREEZING") != NULL) pause();  // once it is continued, it only seems to go on
  }
  ssize_t (*real)(int, void*, size_t, off_t) = dlsym(RTLD_NEXT, "pread");
  return real(descriptor, to, bytes, offset);
}
