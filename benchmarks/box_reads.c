// mpiexec -n RANKS box_reads FILE BOXES
// Each line of BOXES has three starts and three lengths in /data, which holds floats. The ranks take one line
// each, read their boxes independently, and wait for each other before they take the next lines.
// Rank 0 prints the seconds of those steps together, and a digest.
#include <hdf5.h>
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

// MPI's own waiting would spin, on cores that the ranks share with the simulator.
static uint64_t sum_over_ranks(uint64_t own) {
  uint64_t sum;
  MPI_Request request;
  MPI_Iallreduce(&own, &sum, 1, MPI_UINT64_T, MPI_SUM, MPI_COMM_WORLD, &request);
  for (int done = 0; MPI_Test(&request, &done, MPI_STATUS_IGNORE), !done;) usleep(300);
  return sum;
}

static uint64_t read_box(hid_t dataset, const hsize_t* start, const hsize_t* count) {
  const size_t size = count[0] * count[1] * count[2];
  uint32_t* values = malloc(size * sizeof *values);
  const hid_t space = H5Dget_space(dataset), memory = H5Screate_simple(3, count, NULL);
  H5Sselect_hyperslab(space, H5S_SELECT_SET, start, NULL, count, NULL);
  if (H5Dread(dataset, H5T_NATIVE_FLOAT, memory, space, H5P_DEFAULT, values) < 0)
    MPI_Abort(MPI_COMM_WORLD, 1);
  uint64_t digest = 0;
  for (size_t i = 0; i < size; ++i) digest += values[i] * (i + 1);
  H5Sclose(memory);
  H5Sclose(space);
  free(values);
  return digest;
}

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  FILE* boxes = argc == 3 ? fopen(argv[2], "r") : NULL;
  if (!boxes) MPI_Abort(MPI_COMM_WORLD, 2);
  int rank, ranks;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  const hid_t file = H5Fopen(argv[1], H5F_ACC_RDONLY, H5P_DEFAULT),
              dataset = H5Dopen2(file, "data", H5P_DEFAULT);
  uint64_t digest = sum_over_ranks(0);
  const double began = MPI_Wtime();
  hsize_t b[6];
  for (int line = 0;
       fscanf(boxes, "%llu %llu %llu %llu %llu %llu", b, b + 1, b + 2, b + 3, b + 4, b + 5) == 6; ++line)
    if (line % ranks == rank) digest = 31 * digest + sum_over_ranks(read_box(dataset, b, b + 3) * (rank + 1));
  if (rank == 0) printf("[%f, \"%llx\"]\n", MPI_Wtime() - began, (unsigned long long)digest);
  H5Dclose(dataset);
  H5Fclose(file);
  return MPI_Finalize();
}
