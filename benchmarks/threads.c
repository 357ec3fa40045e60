// threads READS FILE...
// One thread for each file reads so many series along the first axis of its /data. Prints the seconds.
#include <hdf5.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static long reads;

static void* work(void* path) {
  const hid_t dataset = H5Dopen2(H5Fopen(path, H5F_ACC_RDONLY, H5P_DEFAULT), "data", H5P_DEFAULT);
  const hid_t space = H5Dget_space(dataset);
  hsize_t shape[3];
  H5Sget_simple_extent_dims(space, shape, NULL);
  const hid_t memory = H5Screate_simple(1, shape, NULL);
  float* values = malloc(shape[0] * sizeof(float));
  unsigned seed = 1;
  for (long i = 0; i < reads; ++i) {
    const hsize_t start[] = {0, rand_r(&seed) % shape[1], rand_r(&seed) % shape[2]},
                  count[] = {shape[0], 1, 1};
    H5Sselect_hyperslab(space, H5S_SELECT_SET, start, NULL, count, NULL);
    if (H5Dread(dataset, H5T_NATIVE_FLOAT, memory, space, H5P_DEFAULT, values) < 0) exit(1);
  }
  return NULL;
}

int main(int argc, char** argv) {
  pthread_t threads[argc];
  struct timespec began, ended;
  reads = atol(argv[1]);
  clock_gettime(CLOCK_MONOTONIC, &began);
  for (int i = 2; i < argc; ++i) pthread_create(&threads[i], NULL, work, argv[i]);
  for (int i = 2; i < argc; ++i) pthread_join(threads[i], NULL);
  clock_gettime(CLOCK_MONOTONIC, &ended);
  printf("%f\n", ended.tv_sec - began.tv_sec + (ended.tv_nsec - began.tv_nsec) * 1e-9);
  return 0;
}
