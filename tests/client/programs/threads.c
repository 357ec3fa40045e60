// threads FILE: four threads read 200 series each, one of them from inside a callback, under HDF5's own lock.
#include <pthread.h>

#include "series.h"

static const char* path;
static unsigned long sums[4];

static herr_t read_many(hid_t group, const char* name, const H5L_info_t* info, void* sum) {
  const hid_t dataset = open_data(path);
  for (int i = 0; i < 200; ++i)
    *(unsigned long*)sum +=
        read_series(dataset, i % 60, (i * 7 + ((unsigned long*)sum - sums)) % 90, H5P_DEFAULT);
  return H5Dclose(dataset);
}

static void* work(void* sum) {
  if (sum == sums) {
    H5Literate(H5Fopen(path, H5F_ACC_RDONLY, H5P_DEFAULT), H5_INDEX_NAME, H5_ITER_INC, NULL, read_many, sum);
  } else {
    read_many(0, NULL, NULL, sum);
  }
  return NULL;
}

int main(int argc, char** argv) {
  pthread_t threads[4];
  path = argv[1];
  for (int i = 0; i < 4; ++i) pthread_create(&threads[i], NULL, work, &sums[i]);
  for (int i = 0; i < 4; ++i) pthread_join(threads[i], NULL), printf("%lx\n", sums[i]);
  return 0;
}
