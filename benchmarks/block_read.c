// An MPI analysis that knows nothing of SDS. Its ranks read blocks of /field, a 3-D array of floats.
//
//   mpiexec -n RANKS block_read FILE independent|collective LENGTHS RANKS STEP START...
//
// The last four are lists like 0,16,2. The ranks form a grid with RANKS of them on each axis, whose blocks
// are STEP apart, and read from each START in turn. Rank 0 prints a digest, and the slowest rank's seconds
// from opening the file to the end of its last read.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <hdf5.h>
#include <mpi.h>
#include <sched.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void require(int holds) {
  if (!holds) MPI_Abort(MPI_COMM_WORLD, 1);
}

static void parse(const char* list, hsize_t to[3]) {
  unsigned long long a, b, c;
  require(sscanf(list, "%llu,%llu,%llu", &a, &b, &c) == 3);
  to[0] = a, to[1] = b, to[2] = c;
}

// Debian's MPICH waits by polling this function of UCX, and has no setting that makes it yield. With more
// ranks than cores, those that wait would take the cores from those that read.
unsigned ucp_worker_progress(void* worker) {
  static unsigned (*poll)(void*), idle_polls;
  if (poll == NULL) poll = dlsym(RTLD_NEXT, "ucp_worker_progress");
  const unsigned events = poll(worker);
  idle_polls = events > 0 ? 0 : idle_polls + 1;
  if (idle_polls > 20)
    usleep(idle_polls < 1000 ? idle_polls : 1000);
  else if (idle_polls > 0)
    sched_yield();
  return events;
}

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  require(argc >= 7);
  int rank;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  hsize_t lengths[3], ranks[3], step[3], start[3];
  parse(argv[3], lengths), parse(argv[4], ranks), parse(argv[5], step);
  const size_t values = lengths[0] * lengths[1] * lengths[2], places = argc - 6;
  uint32_t* buffer = malloc(places * values * sizeof *buffer);
  require(buffer != NULL);

  hid_t access = H5Pcreate(H5P_FILE_ACCESS), transfer = H5Pcreate(H5P_DATASET_XFER);
  H5Pset_fapl_mpio(access, MPI_COMM_WORLD, MPI_INFO_NULL);
  H5Pset_dxpl_mpio(transfer, strcmp(argv[2], "collective") ? H5FD_MPIO_INDEPENDENT : H5FD_MPIO_COLLECTIVE);
  MPI_Barrier(MPI_COMM_WORLD);
  const double started = MPI_Wtime();
  hid_t file = H5Fopen(argv[1], H5F_ACC_RDONLY, access), field = H5Dopen2(file, "field", H5P_DEFAULT);
  hid_t space = H5Dget_space(field), memory = H5Screate_simple(3, lengths, NULL);
  for (size_t place = 0; place < places; place++) {
    parse(argv[6 + place], start);
    for (int axis = 2, rest = rank; axis >= 0; rest /= ranks[axis--])
      start[axis] += rest % ranks[axis] * step[axis];
    H5Sselect_hyperslab(space, H5S_SELECT_SET, start, NULL, lengths, NULL);
    require(H5Dread(field, H5T_NATIVE_FLOAT, memory, space, transfer, buffer + place * values) >= 0);
  }
  double seconds = MPI_Wtime() - started, slowest;
  H5Dclose(field);
  H5Fclose(file);

  uint64_t digest = 0, total;
  for (size_t i = 0; i < places * values; i++) digest += buffer[i] * (i + rank + 1);
  MPI_Reduce(&seconds, &slowest, 1, MPI_DOUBLE, MPI_MAX, 0, MPI_COMM_WORLD);
  MPI_Reduce(&digest, &total, 1, MPI_UINT64_T, MPI_SUM, 0, MPI_COMM_WORLD);
  if (rank == 0) printf("{\"seconds\": %f, \"digest\": \"%llx\"}\n", slowest, (unsigned long long)total);
  return MPI_Finalize();
}
