// The functions that the shim takes over by their names.
#include <dlfcn.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <utility>

#include "client/shim/forwarding.h"
#include "client/shim/importers.h"
#include "client/shim/netcdf.h"

namespace sds {
namespace {

void (*next_exit)(int);

template <class Invoke>
int intercept(const void* site, const char* name, const Call& call, const Invoke& invoke) {
  return read_from(find_hdf5(site, name, is_complete(call) ? call.datasets[0] : -1), call, invoke);
}

[[noreturn]] void leave(int status) {
  if (const EngineEntry* entry = loaded_engine) entry->before_exit();
  if (next_exit != nullptr) next_exit(status);
  for (;;) syscall(SYS_exit_group, status);
}

// Found early, because dlsym is not safe where _exit is called: in signal handlers and after vfork.
__attribute__((constructor)) void find_next_exit() {
  next_exit = reinterpret_cast<void (*)(int)>(dlsym(RTLD_NEXT, "_exit"));
}

template <class... Arguments>
auto as_real(int (* /*intercepting*/)(const void*, Arguments...), void* real) {
  return reinterpret_cast<int (*)(Arguments...)>(real);
}

// Each frame between the program and HDF5 costs a quick read 0.4%, so its importers have a copy each.
[[gnu::always_inline]] inline int read_at(const void* site, Id dataset, Id type, Id memory_space,
                                          Id file_space, Id transfer, void* buffer) {
  return read_one(find_hdf5(site, "H5Dread", dataset), dataset, type, memory_space, file_space, transfer,
                  buffer);
}

[[gnu::noinline]] int read_async_at(const void* site, const char* source_file, const char* function,
                                    unsigned line, Id dataset, Id type, Id memory_space, Id file_space,
                                    Id transfer, void* buffer, Id event_set) {
  const Call call{nullptr,  1,       &dataset,       &type,   &memory_space, &file_space,
                  transfer, &buffer, event_set != 0, nullptr, nullptr};
  return intercept(site, "H5Dread_async", call, [&](void* real, const Id* memory, const Id* file) {
    return as_real(read_async_at, real)(source_file, function, line, dataset, type, *memory, *file, transfer,
                                        buffer, event_set);
  });
}

[[gnu::noinline]] int read_multi_at(const void* site, size_t count, const Id* datasets, const Id* types,
                                    const Id* memory_spaces, const Id* file_spaces, Id transfer,
                                    void* const* buffers) {
  const Call call{nullptr,  count,   datasets, types,   memory_spaces, file_spaces,
                  transfer, buffers, false,    nullptr, nullptr};
  return intercept(site, "H5Dread_multi", call, [&](void* real, const Id* memory, const Id* file) {
    return as_real(read_multi_at, real)(count, datasets, types, memory, file, transfer, buffers);
  });
}

[[gnu::noinline]] int read_multi_async_at(const void* site, const char* source_file, const char* function,
                                          unsigned line, size_t count, const Id* datasets, const Id* types,
                                          const Id* memory_spaces, const Id* file_spaces, Id transfer,
                                          void* const* buffers, Id event_set) {
  const Call call{nullptr,  count,   datasets,       types,   memory_spaces, file_spaces,
                  transfer, buffers, event_set != 0, nullptr, nullptr};
  return intercept(site, "H5Dread_multi_async", call, [&](void* real, const Id* memory, const Id* file) {
    return as_real(read_multi_async_at, real)(source_file, function, line, count, datasets, types, memory,
                                              file, transfer, buffers, event_set);
  });
}

[[gnu::noinline]] int write_at(const void* site, Id dataset, Id type, Id memory_space, Id file_space,
                               Id transfer, const void* buffer) {
  const Target target = find_hdf5(site, "H5Dwrite", dataset);
  return write_to(target, 1, &dataset, dataset, type, memory_space, file_space, transfer, buffer);
}

[[gnu::noinline]] int write_multi_at(const void* site, size_t count, const Id* datasets, const Id* types,
                                     const Id* memory_spaces, const Id* file_spaces, Id transfer,
                                     const void* const* buffers) {
  const Target target =
      find_hdf5(site, "H5Dwrite_multi", count > 0 && datasets != nullptr ? datasets[0] : -1);
  return write_to(target, count, datasets, count, datasets, types, memory_spaces, file_spaces, transfer,
                  buffers);
}

[[gnu::noinline]] int write_chunk_at(const void* site, Id dataset, Id transfer, uint32_t skipped_filters,
                                     const uint64_t* start, size_t bytes, const void* buffer) {
  const Target target = find_hdf5(site, "H5Dwrite_chunk", dataset);
  return write_to(target, 1, &dataset, dataset, transfer, skipped_filters, start, bytes, buffer);
}

[[gnu::noinline]] int set_extent_at(const void* site, Id dataset, const uint64_t* shape) {
  return write_to(find_hdf5(site, "H5Dset_extent", dataset), 1, &dataset, dataset, shape);
}

template <auto kFunction, size_t kNumber, class... Arguments>
int from_importer(Arguments... arguments) {
  return kFunction(importers[kNumber], arguments...);
}

template <auto kFunction, class... Arguments, size_t... kNumbers>
constexpr auto for_each_importer(int (* /*function*/)(const void*, Arguments...),
                                 std::index_sequence<kNumbers...> /*numbers*/) {
  return std::array{from_importer<kFunction, kNumbers, Arguments...>...};
}

template <auto kFunction>
void* for_importer(size_t number) {
  static constexpr auto kAll =
      for_each_importer<kFunction>(kFunction, std::make_index_sequence<kMaxImporters>());
  return reinterpret_cast<void*>(kAll[number]);
}

}  // namespace

SDS_EXPORT int H5Dread(Id dataset, Id type, Id memory_space, Id file_space, Id transfer, void* buffer) {
  return read_at(__builtin_return_address(0), dataset, type, memory_space, file_space, transfer, buffer);
}

SDS_EXPORT int H5Dread_async(const char* source_file, const char* function, unsigned line, Id dataset,
                             Id type, Id memory_space, Id file_space, Id transfer, void* buffer,
                             Id event_set) {
  return read_async_at(__builtin_return_address(0), source_file, function, line, dataset, type, memory_space,
                       file_space, transfer, buffer, event_set);
}

SDS_EXPORT int H5Dread_multi(size_t count, const Id* datasets, const Id* types, const Id* memory_spaces,
                             const Id* file_spaces, Id transfer, void* const* buffers) {
  return read_multi_at(__builtin_return_address(0), count, datasets, types, memory_spaces, file_spaces,
                       transfer, buffers);
}

SDS_EXPORT int H5Dread_multi_async(const char* source_file, const char* function, unsigned line, size_t count,
                                   const Id* datasets, const Id* types, const Id* memory_spaces,
                                   const Id* file_spaces, Id transfer, void* const* buffers, Id event_set) {
  return read_multi_async_at(__builtin_return_address(0), source_file, function, line, count, datasets, types,
                             memory_spaces, file_spaces, transfer, buffers, event_set);
}

SDS_EXPORT int H5Dwrite(Id dataset, Id type, Id memory_space, Id file_space, Id transfer,
                        const void* buffer) {
  return write_at(__builtin_return_address(0), dataset, type, memory_space, file_space, transfer, buffer);
}

SDS_EXPORT int H5Dwrite_multi(size_t count, const Id* datasets, const Id* types, const Id* memory_spaces,
                              const Id* file_spaces, Id transfer, const void* const* buffers) {
  return write_multi_at(__builtin_return_address(0), count, datasets, types, memory_spaces, file_spaces,
                        transfer, buffers);
}

SDS_EXPORT int H5Dwrite_chunk(Id dataset, Id transfer, uint32_t skipped_filters, const uint64_t* start,
                              size_t bytes, const void* buffer) {
  return write_chunk_at(__builtin_return_address(0), dataset, transfer, skipped_filters, start, bytes,
                        buffer);
}

SDS_EXPORT int H5Dset_extent(Id dataset, const uint64_t* shape) {
  return set_extent_at(__builtin_return_address(0), dataset, shape);
}

// The start-up code of every library calls this hook of gprof's, if anything defines it. Taking over dlopen
// instead would change where that searches.
SDS_EXPORT void __gmon_start__() {  // NOLINT(bugprone-reserved-identifier)
  const Intercepted functions[] = {{"H5Dread", for_importer<read_at>},
                                   {"H5Dread_async", for_importer<read_async_at>},
                                   {"H5Dread_multi", for_importer<read_multi_at>},
                                   {"H5Dread_multi_async", for_importer<read_multi_async_at>},
                                   {"H5Dwrite", for_importer<write_at>},
                                   {"H5Dwrite_multi", for_importer<write_multi_at>},
                                   {"H5Dwrite_chunk", for_importer<write_chunk_at>},
                                   {"H5Dset_extent", for_importer<set_extent_at>}};
  const LoadedLibrary library(__builtin_return_address(0));
  bind_imports(library, functions, std::size(functions));
  intercept_netcdf3(library);
}

// Workers of multiprocessing leave this way, which runs no destructor.
SDS_EXPORT void _exit(int status) { leave(status); }           // NOLINT(bugprone-reserved-identifier)
SDS_EXPORT void _Exit(int status) noexcept { leave(status); }  // NOLINT(bugprone-reserved-identifier)

}  // namespace sds
