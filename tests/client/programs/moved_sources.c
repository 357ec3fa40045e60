// moved_sources FOLDER NEW_NAME: reads a virtual dataset's series, renames its folder, and reads on.
#include <stdlib.h>

#include "series.h"

static long bytes_read(void) {
  long bytes = 0;
  FILE* counts = fopen("/proc/self/io", "r");
  if (counts == NULL || fscanf(counts, "rchar: %ld", &bytes) != 1) exit(1);
  fclose(counts);
  return bytes;
}

int main(int argc, char** argv) {
  char path[4096];
  snprintf(path, sizeof path, "%s/master.h5", argv[1]);
  const hid_t data = open_data(path);
  const long before = bytes_read();
  printf("%lx\n", read_series(data, 1, 2, H5P_DEFAULT));
  fprintf(stderr, "%ld\n", bytes_read() - before);
  if (rename(argv[1], argv[2]) != 0) return 1;
  printf("%lx\n", read_series(data, 3, 4, H5P_DEFAULT));
  return rename(argv[2], argv[1]);
}
