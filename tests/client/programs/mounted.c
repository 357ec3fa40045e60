// mounted PARENT CHILD: reads the child's dataset through a mount on the parent's /mount, then the parent's
// own.
#include "series.h"

int main(int argc, char** argv) {
  const hid_t parent = H5Fopen(argv[1], H5F_ACC_RDONLY, H5P_DEFAULT),
              child = H5Fopen(argv[2], H5F_ACC_RDONLY, H5P_DEFAULT);
  H5Fmount(parent, "/mount", child, H5P_DEFAULT);
  printf("%lx\n", read_series(H5Dopen2(parent, "/mount/data", H5P_DEFAULT), 1, 1, H5P_DEFAULT));
  printf("%lx\n", read_series(H5Dopen2(parent, "/data", H5P_DEFAULT), 1, 1, H5P_DEFAULT));
  return 0;
}
