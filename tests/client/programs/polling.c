// polling FILE READS PAUSE_MICROSECONDS: reads a point's series again and again, from 40 maps of 60 by 90.
#include <hdf5.h>
#include <stdlib.h>
#include <unistd.h>

int main(int argc, char** argv) {
  if (argc != 4) return 2;
  const hid_t data = H5Dopen2(H5Fopen(argv[1], H5F_ACC_RDONLY, H5P_DEFAULT), "data", H5P_DEFAULT);
  const hsize_t count[] = {40, 1, 1};
  const hid_t in_file = H5Dget_space(data), in_memory = H5Screate_simple(3, count, NULL);
  float series[40];
  for (int read = 0; read < atoi(argv[2]); ++read) {
    const hsize_t start[] = {0, read % 60, read * 7 % 90};
    if (read > 0) usleep(atoi(argv[3]));
    H5Sselect_hyperslab(in_file, H5S_SELECT_SET, start, NULL, count, NULL);
    if (H5Dread(data, H5T_NATIVE_FLOAT, in_memory, in_file, H5P_DEFAULT, series) < 0) return 1;
  }
  return 0;
}
