! collective FILE: each rank reads the time series of one place, collectively, and the first prints them all.
program collective
  use hdf5
  use mpi
  implicit none
  character(4096) :: path
  integer(hid_t) :: access, together, file, dataset, file_space, memory_space
  integer :: status, rank
  double precision :: values(12), both(24)

  call mpi_init(status)
  call mpi_comm_rank(mpi_comm_world, rank, status)
  call get_command_argument(1, path)
  call h5open_f(status)
  call h5pcreate_f(H5P_FILE_ACCESS_F, access, status)
  call h5pset_fapl_mpio_f(access, mpi_comm_world, mpi_info_null, status)
  call h5pcreate_f(H5P_DATASET_XFER_F, together, status)
  call h5pset_dxpl_mpio_f(together, H5FD_MPIO_COLLECTIVE_F, status)
  call h5fopen_f(trim(path), H5F_ACC_RDONLY_F, file, status, access)
  call h5dopen_f(file, "data", dataset, status)
  call h5dget_space_f(dataset, file_space, status)
  call h5sselect_hyperslab_f(file_space, H5S_SELECT_SET_F, [integer(hsize_t) :: 7, rank, 0], &
                             [integer(hsize_t) :: 1, 1, 12], status)
  call h5screate_simple_f(1, [12_hsize_t], memory_space, status)
  call h5dread_f(dataset, H5T_NATIVE_DOUBLE, values, [12_hsize_t], status, memory_space, file_space, together)
  call mpi_gather(values, 12, mpi_double_precision, both, 12, mpi_double_precision, 0, mpi_comm_world, status)
  if (rank == 0) print *, both
  call h5dclose_f(dataset, status)
  call h5fclose_f(file, status)
  call h5close_f(status)
  call mpi_finalize(status)
end program collective
