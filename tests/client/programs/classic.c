// Threads read a netCDF-3 file each, and so does the child of a fork. Then come many single values.
#include <netcdf.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

struct Reader {
  int file;
  double sum;
};

static void* read_strided(void* argument) {
  struct Reader* reader = argument;
  for (size_t step = 0; step < 40; ++step) {
    const size_t start[] = {step, 0, 0}, count[] = {1, 20, 30};
    const ptrdiff_t stride[] = {1, 3, 3};
    double values[20 * 30];
    if (nc_get_vars_double(reader->file, 0, start, count, stride, values) != NC_NOERR) return NULL;
    for (int i = 0; i < 20 * 30; ++i) reader->sum += i * values[i];
  }
  return NULL;
}

int main(int count, char** arguments) {
  struct Reader readers[3] = {{0}};
  pthread_t threads[3];
  for (int i = 0; i < 3; ++i) {
    if (count != 2 || nc_open(arguments[1], NC_NOWRITE, &readers[i].file) != NC_NOERR) return 1;
  }
  for (int i = 0; i < 3; ++i) pthread_create(&threads[i], NULL, read_strided, &readers[i]);
  for (int i = 0; i < 3; ++i) pthread_join(threads[i], NULL);

  for (size_t i = 0; i < 10000; ++i) {
    const size_t index[] = {i / 5400, i / 90 % 60, i % 90};
    float value = 0;
    nc_get_var1_float(readers[0].file, 0, index, &value);
    readers[0].sum += value;
  }
  const pid_t child = fork();
  if (child == 0) read_strided(&readers[1]);
  waitpid(child, NULL, 0);
  for (int i = 0; i < 3; ++i) printf("%a %d\n", readers[i].sum, nc_close(readers[i].file));
  return 0;
}
