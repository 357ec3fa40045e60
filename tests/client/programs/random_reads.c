// random_reads FILE SEED READS DATASET...
// Reads random selections into random memory selections and types, and prints a digest of each whole buffer.
#include <hdf5.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "digest.h"

static hsize_t below(hsize_t limit) { return (hsize_t)random() % limit; }

static void select_slab(hid_t space, H5S_seloper_t operation, int rank, const hsize_t* shape) {
  hsize_t start[8], stride[8], count[8], block[8];
  for (int a = 0; a < rank; ++a) {
    start[a] = below(3) ? below(shape[a]) : 0;
    block[a] = below(2) ? 1 : 1 + below(shape[a] - start[a]);
    stride[a] = block[a] + below(4);
    count[a] = 1 + below((shape[a] - start[a] - block[a]) / stride[a] + 1);
  }
  H5Sselect_hyperslab(space, operation, start, stride, count, block);
}

// HDF5 takes some unions for a regular hyperslab that they are not, and then overruns its own buffers.
static int contradicts_itself(hid_t space, int rank) {
  hsize_t start[8], stride[8], count[8], block[8], elements = 1;
  if (H5Sis_regular_hyperslab(space) <= 0) return 0;
  H5Sget_regular_hyperslab(space, start, stride, count, block);
  for (int a = 0; a < rank; ++a) elements *= count[a] * block[a];
  return elements != (hsize_t)H5Sget_select_npoints(space);
}

static void select_in_file(hid_t space, int kind) {
  hsize_t shape[8], points[8 * 40], low[8], high[8];
  hssize_t offset[8];
  const int rank = H5Sget_simple_extent_dims(space, shape, NULL);
  if (kind == 0) H5Sselect_none(space);
  if (kind <= 1 || rank == 0) return;
  if (kind <= 3) {
    const size_t count = 1 + below(40);
    for (size_t i = 0; i < count * rank; ++i)
      points[i] = i >= (size_t)rank && i / rank % 5 == 4 ? points[i - rank] : below(shape[i % rank]);
    H5Sselect_elements(space, H5S_SELECT_SET, count, points);
    return;
  }
  select_slab(space, H5S_SELECT_SET, rank, shape);
  for (int more = kind <= 6 ? 1 + below(3) : 0; more > 0; --more)
    select_slab(space, H5S_SELECT_OR, rank, shape);
  if (contradicts_itself(space, rank)) select_slab(space, H5S_SELECT_SET, rank, shape);
  if (below(6) == 0 && H5Sget_select_bounds(space, low, high) >= 0) {
    for (int a = 0; a < rank; ++a)
      offset[a] = (hssize_t)below(shape[a] - high[a] + low[a]) - (hssize_t)low[a];
    H5Soffset_simple(space, offset);
  }
}

// A space of rank 1 or 2 in which `count` elements are selected.
static hid_t memory_space(hsize_t count, int kind) {
  const hsize_t shape[2] = {count + 3, 3};
  const hid_t space = H5Screate_simple(kind == 0 ? 1 : 2, shape, NULL);
  if (count == 0) {
    H5Sselect_none(space);
  } else if (kind == 0 || kind == 1) {
    H5Sselect_hyperslab(space, H5S_SELECT_SET, (hsize_t[]){2, 1}, NULL, (hsize_t[]){count, 1}, NULL);
  } else if (kind == 2) {
    H5Sselect_hyperslab(space, H5S_SELECT_SET, (hsize_t[]){0, 2}, NULL, (hsize_t[]){1, 1}, NULL);
    if (count > 1)
      H5Sselect_hyperslab(space, H5S_SELECT_OR, (hsize_t[]){2, 0}, NULL, (hsize_t[]){count - 1, 1}, NULL);
  } else {
    hsize_t* points = malloc(2 * count * sizeof *points);
    for (hsize_t i = 0; i < count; ++i) points[2 * i] = count - i, points[2 * i + 1] = below(3);
    H5Sselect_elements(space, H5S_SELECT_SET, count, points);
    free(points);
  }
  return space;
}

// Some members, with gaps and one that the file lacks; or the first few, where they are in the file.
static hid_t some_members(hid_t type, int leading) {
  const int members = H5Tget_nmembers(type);
  const hid_t result = H5Tcreate(H5T_COMPOUND, 2 * H5Tget_size(type) + 4 * members + 16);
  size_t at = 5;
  if (!leading) H5Tinsert(result, "absent", 0, H5T_NATIVE_INT);
  for (int i = 0, taken = 1 + below(members); i < taken; ++i) {
    const int member = leading ? i : members - 1 - i;
    char* name = H5Tget_member_name(type, member);
    const hid_t stored = H5Tget_member_type(type, member);
    const hid_t wanted = leading ? H5Tcopy(stored) : H5Tget_native_type(stored, H5T_DIR_DEFAULT);
    H5Tinsert(result, name, leading ? H5Tget_member_offset(type, member) : at, wanted);
    at += H5Tget_size(wanted) + below(3);
    H5free_memory(name);
  }
  return result;
}

static hid_t memory_type(hid_t type, int kind) {
  const H5T_class_t class = H5Tget_class(type);
  if (kind == 0) return H5Tcopy(type);
  if (kind == 1) return H5Tget_native_type(type, H5T_DIR_DEFAULT);
  if (class == H5T_COMPOUND) return some_members(type, kind == 2);
  if (class == H5T_INTEGER || class == H5T_FLOAT || class == H5T_ENUM)
    return H5Tcopy(kind == 2 ? H5T_IEEE_F64BE : H5T_NATIVE_SHORT);
  const hid_t result = H5Tcopy(type);
  if (class == H5T_STRING) H5Tset_size(result, 1 + below(12)), H5Tset_strpad(result, below(3));
  return result;
}

// HDF5 1.10 overruns its heap when it finds that two point selections of different ranks have one shape.
static int usable_memory_kind(int kind, hid_t file) {
  unsigned major, minor, release;
  H5get_libversion(&major, &minor, &release);
  const int points_too = H5Sget_select_type(file) == H5S_SEL_POINTS || H5Sget_select_npoints(file) < 3;
  return kind == 3 && major == 1 && minor == 10 && points_too && H5Sget_simple_extent_ndims(file) != 2 ? 1
                                                                                                       : kind;
}

static void read_once(hid_t dataset, const char* name) {
  const int file_kind = below(10), type_kind = below(4);
  const hid_t stored = H5Dget_type(dataset), type = memory_type(stored, type_kind),
              file = H5Dget_space(dataset);
  select_in_file(file, file_kind);
  const int memory_kind = usable_memory_kind(below(6), file);
  const hid_t memory = memory_kind >= 4 ? H5S_ALL : memory_space(H5Sget_select_npoints(file), memory_kind);
  const size_t bytes = H5Sget_simple_extent_npoints(memory == H5S_ALL ? file : memory) * H5Tget_size(type);
  char* buffer = malloc(bytes);
  for (size_t i = 0; i < bytes; ++i) buffer[i] = (char)(i % 251);
  const herr_t status =
      H5Dread(dataset, type, memory, file_kind == 1 && below(2) ? H5S_ALL : file, H5P_DEFAULT, buffer);
  printf("%s file=%d memory=%d type=%d status=%d %lx\n", name, file_kind, memory_kind, type_kind, status,
         status < 0 ? 0 : digest(buffer, bytes));
  free(buffer);
}

int main(int argc, char** argv) {
  const hid_t file = H5Fopen(argv[1], H5F_ACC_RDONLY, H5P_DEFAULT);
  srandom(atoi(argv[2]));
  for (int i = 4; i < argc; ++i) {
    const hid_t dataset = H5Dopen2(file, argv[i], H5P_DEFAULT);
    for (int reads = atoi(argv[3]); reads > 0; --reads) read_once(dataset, argv[i]);
    H5Dclose(dataset);
  }
  return 0;
}
