! Reads every other value of a netCDF-3 variable, in double precision.
program classic
  use netcdf
  implicit none
  character(len=4096) :: path
  integer :: file, variable, status
  real(8) :: values(45, 30, 20)

  call get_command_argument(1, path)
  status = nf90_open(trim(path), nf90_nowrite, file)
  status = nf90_inq_varid(file, "data", variable)
  status = nf90_get_var(file, variable, values, stride=[2, 2, 2])
  print *, status, sum(values), values(:, 7, 3)
  status = nf90_close(file)
end program classic
