// collective FILE OTHER: every rank makes three collective reads, and the first then reads the other file
// alone. SDS_ROUTE is "never" on odd ranks, so that the ranks choose differently.
#include <stdlib.h>

#include "series.h"

int main(int argc, char** argv) {
  int rank, size;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  if (rank % 2) setenv("SDS_ROUTE", "never", 1);
  const hid_t access = H5Pcreate(H5P_FILE_ACCESS), together = H5Pcreate(H5P_DATASET_XFER);
  H5Pset_fapl_mpio(access, MPI_COMM_WORLD, MPI_INFO_NULL);
  H5Pset_dxpl_mpio(together, H5FD_MPIO_COLLECTIVE);
  const hid_t file = H5Fopen(argv[1], H5F_ACC_RDONLY, access), dataset = H5Dopen2(file, "data", H5P_DEFAULT);
  const hid_t alone = H5Fopen(argv[2], H5F_ACC_RDONLY, access), other = H5Dopen2(alone, "data", H5P_DEFAULT);

  unsigned long sum = 0, sums[64];
  for (int i = 0; i < 3; ++i) sum += read_series(dataset, rank + i, 2 * rank, together);
  if (rank == 0) sum += read_series(other, 9, 9, H5P_DEFAULT);
  MPI_Gather(&sum, 1, MPI_UNSIGNED_LONG, sums, 1, MPI_UNSIGNED_LONG, 0, MPI_COMM_WORLD);
  for (int i = 0; rank == 0 && i < size; ++i) printf("%lx\n", sums[i]);
  H5Dclose(dataset);
  H5Dclose(other);
  H5Fclose(file);
  H5Fclose(alone);
  return MPI_Finalize();
}
