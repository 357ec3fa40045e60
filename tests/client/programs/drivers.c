// Reads "data" through the core, family and split drivers.
#include <hdf5.h>
#include <stdio.h>

static void show(const char* name, hid_t access) {
  static int values[130 * 300];
  const hid_t file = H5Fopen(name, H5F_ACC_RDONLY, access);
  const hid_t data = H5Dopen2(file, "data", H5P_DEFAULT);
  long long sum = H5Dread(data, H5T_NATIVE_INT, H5S_ALL, H5S_ALL, H5P_DEFAULT, values);
  for (int i = 0; i < 130 * 300; ++i) sum += (long long)i * values[i];
  printf("%lld\n", sum);
}

int main(void) {
  const hid_t access = H5Pcreate(H5P_FILE_ACCESS);
  H5Pset_fapl_core(access, 1 << 16, 0);
  show("a.h5", access);
  H5Pset_fapl_family(access, 1 << 14, H5P_DEFAULT);
  show("part%d.h5", access);
  H5Pset_fapl_split(access, "-m.h5", H5P_DEFAULT, "-r.h5", H5P_DEFAULT);
  show("split", access);
  return 0;
}
