// Reads strings of variable length: plainly, in the wrong character set, and with an allocator of its own.
#include <hdf5.h>
#include <stdio.h>
#include <stdlib.h>

enum { kCount = 5000 };

static void* allocate(size_t bytes, void* calls) {
  ++*(int*)calls;
  return malloc(bytes);
}

static void show(hid_t data, H5T_cset_t characters, hid_t transfer) {
  char* strings[kCount] = {0};
  const hid_t type = H5Tcopy(H5T_C_S1);
  H5Tset_size(type, H5T_VARIABLE);
  H5Tset_cset(type, characters);
  printf("%d\n", H5Dread(data, type, H5S_ALL, H5S_ALL, transfer, strings));
  for (int i = 0; i < kCount; ++i) {
    puts(strings[i] != NULL ? strings[i] : "null");
    free(strings[i]);
  }
}

int main(void) {
  H5Eset_auto2(H5E_DEFAULT, NULL, NULL);
  const hid_t data = H5Dopen2(H5Fopen("a.h5", H5F_ACC_RDONLY, H5P_DEFAULT), "half null", H5P_DEFAULT);
  const hid_t transfer = H5Pcreate(H5P_DATASET_XFER);
  int calls = 0;
  H5Pset_vlen_mem_manager(transfer, allocate, &calls, NULL, NULL);
  show(data, H5T_CSET_UTF8, H5P_DEFAULT);
  show(data, H5T_CSET_ASCII, H5P_DEFAULT);
  show(data, H5T_CSET_UTF8, transfer);
  printf("%d\n", calls);
  return 0;
}
