// Stands in for HDF5 1.8, which Debian no longer has: identifiers of 32 bits, and few of today's functions.
int H5open(void) { return 0; }

int H5get_libversion(unsigned* major, unsigned* minor, unsigned* release) {
  return *major = 1, *minor = 8, *release = 23, 0;
}

int H5Dread(int dataset, int type, int memory, int file, int transfer, int* buffer) {
  *buffer = (((dataset * 10 + type) * 10 + memory) * 10 + file) * 10 + transfer;
  return 0;
}
