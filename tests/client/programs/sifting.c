// sifting FILE: through MPI-IO, reads all of /table/key and then three rows of /table/value.
#include <hdf5.h>

int main(int argc, char** argv) {
  float values[1000];
  MPI_Init(&argc, &argv);
  const hid_t access = H5Pcreate(H5P_FILE_ACCESS);
  H5Pset_fapl_mpio(access, MPI_COMM_WORLD, MPI_INFO_NULL);
  const hid_t file = H5Fopen(argv[1], H5F_ACC_RDONLY, access);
  const hid_t key = H5Dopen2(file, "table/key", H5P_DEFAULT),
              value = H5Dopen2(file, "table/value", H5P_DEFAULT);
  H5Dread(key, H5T_NATIVE_FLOAT, H5S_ALL, H5S_ALL, H5P_DEFAULT, values);
  const hid_t rows = H5Dget_space(value);
  H5Sselect_elements(rows, H5S_SELECT_SET, 3, (hsize_t[]){5, 300, 777});
  H5Dread(value, H5T_NATIVE_FLOAT, H5S_ALL, rows, H5P_DEFAULT, values);
  H5Dclose(key);
  H5Dclose(value);
  H5Fclose(file);
  return MPI_Finalize();
}
