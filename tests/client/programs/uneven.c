// uneven FILE FATE [independent]: the ranks read bands of /data collectively, but the second selects nothing.
// The last is "punctual", "late", "stopped" for a while, or "killed" before its second read.
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "series.h"

static void meet(const char* fate) {
  if (!strcmp(fate, "late")) usleep(300000);
  if (!strcmp(fate, "killed")) raise(SIGKILL);
  if (strcmp(fate, "stopped")) return;
  timer_t timer;
  timer_create(CLOCK_MONOTONIC, &(struct sigevent){.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGCONT},
               &timer);
  timer_settime(timer, 0, &(struct itimerspec){{0, 300000000}, {0, 300000000}}, NULL);
  raise(SIGSTOP);
  timer_delete(timer);
}

int main(int argc, char** argv) {
  int rank, size;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  const hid_t access = H5Pcreate(H5P_FILE_ACCESS), together = H5Pcreate(H5P_DATASET_XFER);
  H5Pset_fapl_mpio(access, MPI_COMM_WORLD, MPI_INFO_NULL);
  if (argc == 3) H5Pset_dxpl_mpio(together, H5FD_MPIO_COLLECTIVE);
  const hid_t file = H5Fopen(argv[1], H5F_ACC_RDONLY, access), dataset = H5Dopen2(file, "data", H5P_DEFAULT);
  const hid_t space = H5Dget_space(dataset);
  hsize_t shape[3];
  H5Sget_simple_extent_dims(space, shape, NULL);
  const hsize_t count[3] = {shape[0], 2, shape[2]}, values = count[0] * count[1] * count[2];
  const hid_t memory = H5Screate_simple(3, count, NULL);
  float* band = calloc(values, sizeof *band);

  unsigned long sum = 0, sums[64];
  for (int turn = 0; turn < 2; ++turn) {
    if (turn == 1 && rank == size - 1) meet(argv[2]);
    H5Sselect_hyperslab(space, H5S_SELECT_SET, (hsize_t[]){0, 4 * rank + 2 * turn, 0}, NULL, count, NULL);
    if (rank == 1) H5Sselect_none(space), H5Sselect_none(memory);
    if (H5Dread(dataset, H5T_NATIVE_FLOAT, memory, space, together, band) < 0) MPI_Abort(MPI_COMM_WORLD, 1);
    sum += digest(band, values * sizeof *band);
  }
  MPI_Gather(&sum, 1, MPI_UNSIGNED_LONG, sums, 1, MPI_UNSIGNED_LONG, 0, MPI_COMM_WORLD);
  for (int i = 0; rank == 0 && i < size; ++i) printf("%lx\n", sums[i]);
  H5Dclose(dataset);
  H5Fclose(file);
  return MPI_Finalize();
}
