// An MPI analysis that knows nothing of SDS. The ranks share out a selection of /data.
//
//   mpiexec -n RANKS parallel_read FILE slabs|planes|columns collective|independent SEED
//
// /data is a 3-D array of floats. Rank 0 prints the slowest rank's seconds, and a digest.
#include <hdf5.h>
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { PLACES = 4 };

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  if (argc != 5) MPI_Abort(MPI_COMM_WORLD, 2);
  int rank, ranks;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  const int slabs = !strcmp(argv[2], "slabs"), planes = !strcmp(argv[2], "planes");
  srand(atoi(argv[4]));

  const double started = MPI_Wtime();
  hid_t access = H5Pcreate(H5P_FILE_ACCESS), transfer = H5Pcreate(H5P_DATASET_XFER);
  H5Pset_fapl_mpio(access, MPI_COMM_WORLD, MPI_INFO_NULL);
  H5Pset_dxpl_mpio(transfer, strcmp(argv[3], "collective") ? H5FD_MPIO_INDEPENDENT : H5FD_MPIO_COLLECTIVE);
  hid_t file = H5Fopen(argv[1], H5F_ACC_RDONLY, access), field = H5Dopen2(file, "data", H5P_DEFAULT);
  hid_t space = H5Dget_space(field);
  hsize_t shape[3];
  if (H5Sget_simple_extent_dims(space, shape, NULL) != 3) MPI_Abort(MPI_COMM_WORLD, 2);

  uint64_t digest = 0;
  for (int place = 0; place < (slabs ? 1 : PLACES); place++) {
    hsize_t start[3] = {0, 0, 0}, count[3] = {shape[0], shape[1], shape[2]};
    if (!slabs) start[2] = rand() % shape[2], count[2] = 1;
    const int split = slabs ? 0 : 1;
    start[split] = shape[split] * rank / ranks;
    count[split] = shape[split] * (rank + 1) / ranks - start[split];
    if (!slabs && !planes) start[1] += rand() % (shape[1] / ranks), count[1] = 1;

    const size_t values = count[0] * count[1] * count[2];
    uint32_t* buffer = malloc(values * sizeof *buffer);
    hid_t memory = H5Screate_simple(3, count, NULL);
    H5Sselect_hyperslab(space, H5S_SELECT_SET, start, NULL, count, NULL);
    if (H5Dread(field, H5T_NATIVE_FLOAT, memory, space, transfer, buffer) < 0) MPI_Abort(MPI_COMM_WORLD, 1);
    for (size_t i = 0; i < values; i++) digest += buffer[i] * (i + rank + 1);
    H5Sclose(memory);
    free(buffer);
  }
  H5Dclose(field);
  H5Fclose(file);

  double seconds = MPI_Wtime() - started, slowest;
  uint64_t total;
  MPI_Reduce(&seconds, &slowest, 1, MPI_DOUBLE, MPI_MAX, 0, MPI_COMM_WORLD);
  MPI_Reduce(&digest, &total, 1, MPI_UINT64_T, MPI_SUM, 0, MPI_COMM_WORLD);
  if (rank == 0) printf("[%f, \"%llx\"]\n", slowest, (unsigned long long)total);
  return MPI_Finalize();
}
