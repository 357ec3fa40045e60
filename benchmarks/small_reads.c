// small_reads FILE READS near|far|shapes
// Prints the nanoseconds for each H5Dread of /data, and the peak of resident bytes.
//   near    a few elements of the first row, which HDF5 has in its buffer
//   far     one element anywhere
//   shapes  a corner of random lengths
#include <hdf5.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * 1e9 + time.tv_nsec;
}

static long peak_bytes(void) {
  char line[256];
  long kilobytes = 0;
  FILE* status = fopen("/proc/self/status", "r");
  while (fgets(line, sizeof line, status) && sscanf(line, "VmHWM: %ld", &kilobytes) != 1) continue;
  fclose(status);
  return kilobytes << 10;
}

int main(int argc, char** argv) {
  if (argc != 4) return 2;
  static float values[1 << 16];
  const long reads = atol(argv[2]);
  const char mode = argv[3][0];
  const hid_t dataset = H5Dopen2(H5Fopen(argv[1], H5F_ACC_RDONLY, H5P_DEFAULT), "data", H5P_DEFAULT);
  const hid_t space = H5Dget_space(dataset), memory = H5Screate_simple(1, (hsize_t[]){1 << 16}, NULL);
  hsize_t shape[8], start[8], count[8];
  const int rank = H5Sget_simple_extent_dims(space, shape, NULL);
  double spent = 0;
  for (long i = 0; i < reads; ++i) {
    hsize_t elements = 1;
    for (int a = 0; a < rank; ++a) {
      const int last = a == rank - 1;
      start[a] = mode == 'f' ? random() % shape[a] : mode == 'n' && last ? random() % (shape[a] - 8) : 0;
      count[a] = mode == 's' ? 1 + random() % (a < 4 ? 2 : shape[a]) : mode == 'n' && last ? 8 : 1;
      elements *= count[a];
    }
    H5Sselect_hyperslab(space, H5S_SELECT_SET, start, NULL, count, NULL);
    H5Sselect_hyperslab(memory, H5S_SELECT_SET, (hsize_t[]){0}, NULL, &elements, NULL);
    const double began = now();
    if (H5Dread(dataset, H5T_NATIVE_FLOAT, memory, space, H5P_DEFAULT, values) < 0) return 1;
    spent += now() - began;
  }
  printf("%.1f %ld\n", spent / reads, peak_bytes());
  return 0;
}
