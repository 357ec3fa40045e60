// Another preloaded tool that wraps H5Dread, in the manner of Darshan.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>

int H5Dread(int64_t dataset, int64_t type, int64_t memory, int64_t file, int64_t transfer, void* buffer) {
  puts("profiled");
  return ((__typeof__(&H5Dread))dlsym(RTLD_NEXT, "H5Dread"))(dataset, type, memory, file, transfer, buffer);
}
