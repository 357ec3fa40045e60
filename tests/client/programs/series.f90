! series FILE: prints the time series of one place.
program series
  use hdf5
  implicit none
  character(4096) :: path
  integer(hid_t) :: file, dataset, file_space, memory_space
  integer :: status
  double precision :: values(40)

  call get_command_argument(1, path)
  call h5open_f(status)
  call h5fopen_f(trim(path), H5F_ACC_RDONLY_F, file, status)
  call h5dopen_f(file, "data", dataset, status)
  call h5dget_space_f(dataset, file_space, status)
  call h5sselect_hyperslab_f(file_space, H5S_SELECT_SET_F, [integer(hsize_t) :: 7, 5, 0], &
                             [integer(hsize_t) :: 1, 1, 40], status)
  call h5screate_simple_f(1, [40_hsize_t], memory_space, status)
  call h5dread_f(dataset, H5T_NATIVE_DOUBLE, values, [40_hsize_t], status, memory_space, file_space)
  print *, status, values
  call h5close_f(status)
end program series
