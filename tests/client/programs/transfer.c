// transfer FILE: reads with a data transform, and with a handler for values that overflow.
#include "series.h"

static H5T_conv_ret_t count_overflow(H5T_conv_except_t kind, hid_t from, hid_t to, void* value, void* result,
                                     void* count) {
  ++*(int*)count;
  return H5T_CONV_UNHANDLED;
}

int main(int argc, char** argv) {
  const hid_t dataset = open_data(argv[1]), transform = H5Pcreate(H5P_DATASET_XFER),
              handled = H5Pcreate(H5P_DATASET_XFER);
  H5Pset_data_transform(transform, "2*x+1");
  printf("%lx\n", read_series(dataset, 1, 1, transform));
  int overflows = 0;
  signed char small[kSteps];
  H5Pset_type_conv_cb(handled, count_overflow, &overflows);
  H5Dread(dataset, H5T_NATIVE_SCHAR, series_memory(), series_space(dataset, 1, 1), handled, small);
  printf("%d\n", overflows);
  return 0;
}
