// variants FILE: the reads that HDF5 1.14 added. The file's "data" and "third" have replicas, and its "other"
// has none.
#include "series.h"

hid_t H5EScreate(void);
herr_t H5ESwait(hid_t, uint64_t, size_t*, hbool_t*);
herr_t H5Dread_async(const char*, const char*, unsigned, hid_t, hid_t, hid_t, hid_t, hid_t, void*, hid_t);
herr_t H5Dread_multi(size_t, hid_t*, hid_t*, hid_t*, hid_t*, hid_t, void**);
herr_t H5Dread_multi_async(const char*, const char*, unsigned, size_t, hid_t*, hid_t*, hid_t*, hid_t*, hid_t,
                           void**, hid_t);

static double values[3][kSteps];

static void show(herr_t status) {
  printf("%d %lx\n", status, status < 0 ? 0 : digest(values, sizeof values));
  for (int i = 0; i < 3 * kSteps; ++i) values[i / kSteps][i % kSteps] = 0;
}

int main(int argc, char** argv) {
  const hid_t data = open_data(argv[1]), other = H5Dopen2(H5Iget_file_id(data), "other", H5P_DEFAULT);
  const hid_t packed = 1;  // H5S_BLOCK
  hid_t datasets[] = {data, other, H5Dopen2(H5Iget_file_id(data), "third", H5P_DEFAULT)},
        types[] = {H5T_NATIVE_FLOAT, H5T_NATIVE_FLOAT, H5T_NATIVE_DOUBLE};
  hid_t memory[] = {series_memory(), series_memory(), packed};
  hid_t file[] = {series_space(data, 1, 2), series_space(other, 3, 4), series_space(data, 5, 6)};
  void* buffers[] = {values[0], values[1], values[2]};
  H5Eset_auto2(H5E_DEFAULT, NULL, NULL);
  show(H5Dread_multi(3, datasets, types, memory, file, H5P_DEFAULT, buffers));
  show(H5Dread_multi(0, NULL, NULL, NULL, NULL, H5P_DEFAULT, NULL));
  show(H5Dread_multi_async(__FILE__, __func__, __LINE__, 3, datasets, types, memory, file, H5P_DEFAULT,
                           buffers, 0));
  show(H5Dread_async(__FILE__, __func__, __LINE__, data, types[0], packed, file[0], H5P_DEFAULT, values, 0));

  const hid_t events = H5EScreate();
  size_t running;
  hbool_t failed;
  H5Dread_async(__FILE__, __func__, __LINE__, data, types[0], packed, file[0], H5P_DEFAULT, values, events);
  show(H5ESwait(events, UINT64_MAX, &running, &failed));

  show(H5Dread_multi(2, (hid_t[]){data, data}, types, memory, file, H5P_DEFAULT, buffers));
  types[1] = H5T_C_S1;  // which fails the whole call
  show(H5Dread_multi(3, datasets, types, memory, file, H5P_DEFAULT, buffers));
  return 0;
}
