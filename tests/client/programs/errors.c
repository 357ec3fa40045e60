// errors FILE: one good read, nine bad ones, and a good one. Prints what the program can see of each.
#include "series.h"

static herr_t print_error(unsigned depth, const H5E_error2_t* error, void* unused) {
  return printf("  %s\n", error->func_name) < 0;
}

static herr_t handler(hid_t stack, void* unused) { return printf("handler\n") < 0; }

static void attempt(hid_t dataset, hid_t type, hid_t memory, hid_t file, hid_t transfer, int with_buffer) {
  float values[4 * kSteps] = {0};
  const herr_t status = H5Dread(dataset, type, memory, file, transfer, with_buffer ? values : NULL);
  H5Ewalk2(H5E_DEFAULT, H5E_WALK_DOWNWARD, print_error, NULL);
  printf("%d %lx, %zd open\n", status, digest(values, sizeof values),
         H5Fget_obj_count(H5F_OBJ_ALL, H5F_OBJ_ALL));
}

int main(int argc, char** argv) {
  const hid_t dataset = open_data(argv[1]), closed = open_data(argv[1]);
  const hid_t file = series_space(dataset, 1, 1), memory = series_memory(), type = H5T_NATIVE_FLOAT;
  H5Eset_auto2(H5E_DEFAULT, handler, NULL);
  attempt(closed, type, memory, file, H5P_DEFAULT, 1);
  H5Dclose(closed);
  attempt(closed, type, memory, file, H5P_DEFAULT, 1);
  attempt(-1, type, memory, file, H5P_DEFAULT, 1);
  attempt(dataset, H5T_C_S1, memory, file, H5P_DEFAULT, 1);
  attempt(dataset, memory, memory, file, H5P_DEFAULT, 1);
  attempt(dataset, type, H5Screate_simple(1, (hsize_t[]){kSteps + 1}, NULL), file, H5P_DEFAULT, 1);
  attempt(dataset, type, memory, series_space(dataset, 60, 1), H5P_DEFAULT, 1);
  attempt(dataset, type, memory, type, H5P_DEFAULT, 1);
  attempt(dataset, type, memory, file, H5Pcreate(H5P_FILE_ACCESS), 1);
  attempt(dataset, type, memory, file, H5P_DEFAULT, 0);
  attempt(dataset, type, memory, file, H5Pcreate(H5P_DATASET_XFER), 1);
  return 0;
}
