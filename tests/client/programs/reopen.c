// reopen FILE...: after H5close, the next file's dataset gets the same identifier.
#include "series.h"

int main(int argc, char** argv) {
  for (int i = 1; i < argc; ++i) {
    printf("%lx\n", read_series(open_data(argv[i]), 3, 4, H5P_DEFAULT));
    H5close();
  }
  return 0;
}
