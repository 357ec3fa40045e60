// collective_metadata FILE READING_RANK: the file's metadata is read collectively, as under parallel
// netCDF-4, and one rank alone reads datasets. It prints what those reads did to the metadata cache and asked
// of other ranks. Even a hit in that cache changes which later reads are broadcast.
#include <stdlib.h>

#include "series.h"

static int collective_calls;

int MPI_Bcast(void* data, int count, MPI_Datatype type, int root, MPI_Comm comm) {
  return ++collective_calls, PMPI_Bcast(data, count, type, root, comm);
}
int MPI_Barrier(MPI_Comm comm) { return ++collective_calls, PMPI_Barrier(comm); }
int MPI_Comm_dup(MPI_Comm comm, MPI_Comm* copy) { return ++collective_calls, PMPI_Comm_dup(comm, copy); }

static void read_alone(hid_t file, const hid_t* datasets, int count) {
  const int calls_before = collective_calls;
  size_t bytes_before, bytes;
  double hit_rate;
  H5Fget_mdc_size(file, NULL, NULL, &bytes_before, NULL);
  H5Freset_mdc_hit_rate_stats(file);
  for (int i = 0; i < count; ++i) printf("%lx\n", read_series(datasets[i], 1, 2, H5P_DEFAULT));
  H5Fget_mdc_size(file, NULL, NULL, &bytes, NULL);
  H5Fget_mdc_hit_rate(file, &hit_rate);
  printf("calls %d, growth %zu, hits %g, open %zd\n", collective_calls - calls_before, bytes - bytes_before,
         hit_rate, H5Fget_obj_count(H5F_OBJ_ALL, H5F_OBJ_FILE | H5F_OBJ_DATASET));
}

int main(int argc, char** argv) {
  enum { kOthers = 9000 };  // they push the first datasets out of the metadata cache
  static hid_t datasets[3 + kOthers];
  int rank;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  const hid_t access = H5Pcreate(H5P_FILE_ACCESS);
  H5Pset_fapl_mpio(access, MPI_COMM_WORLD, MPI_INFO_NULL);
  H5Pset_all_coll_metadata_ops(access, 1);
  const hid_t file = H5Fopen(argv[1], H5F_ACC_RDONLY, access);
  hobj_ref_t reference;
  H5Rcreate(&reference, file, "nameless", H5R_OBJECT, -1);
  datasets[0] = H5Dopen2(file, "data", H5P_DEFAULT);
  datasets[1] = H5Dopen2(file, "committed", H5P_DEFAULT);
  datasets[2] = H5Rdereference2(file, H5P_DEFAULT, H5R_OBJECT, &reference);
  for (int i = 0; i < kOthers; ++i) {
    char name[32];
    sprintf(name, "others/%d", i);
    datasets[3 + i] = H5Dopen2(file, name, H5P_DEFAULT);
  }
  if (rank == atoi(argv[2])) read_alone(file, datasets, 3);
  H5Dclose(H5Dopen2(file, "last", H5P_DEFAULT));
  for (int i = 0; i < 3 + kOthers; ++i) H5Dclose(datasets[i]);
  H5Fclose(file);
  return MPI_Finalize();
}
