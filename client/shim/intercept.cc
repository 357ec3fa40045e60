// The functions that the shim takes over by their names.
#include <dlfcn.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "client/shim/forwarding.h"

namespace sds {
namespace {

void (*next_exit)(int);

template <class Invoke>
int intercept(const void* site, const char* name, const Call& call, const Invoke& invoke) {
  return read_from(find_hdf5(site, name, is_complete(call) ? call.datasets[0] : -1), call, invoke);
}

[[noreturn]] void leave(int status) {
  if (const EngineEntry* entry = engine_if_loaded()) entry->before_exit();
  if (next_exit != nullptr) next_exit(status);
  for (;;) syscall(SYS_exit_group, status);
}

// Looked up early, because dlsym is not safe where _exit is called: in signal handlers and after vfork.
__attribute__((constructor)) void find_next_exit() {
  next_exit = reinterpret_cast<void (*)(int)>(dlsym(RTLD_NEXT, "_exit"));
}

}  // namespace

SDS_EXPORT int H5Dread(Id dataset, Id type, Id memory_space, Id file_space, Id transfer, void* buffer) {
  return read_one(find_hdf5(__builtin_return_address(0), "H5Dread", dataset), dataset, type, memory_space,
                  file_space, transfer, buffer);
}

SDS_EXPORT int H5Dread_async(const char* source_file, const char* function, unsigned line, Id dataset,
                             Id type, Id memory_space, Id file_space, Id transfer, void* buffer,
                             Id event_set) {
  const Call call{nullptr,  1,       &dataset,       &type,   &memory_space, &file_space,
                  transfer, &buffer, event_set != 0, nullptr, nullptr};
  return intercept(
      __builtin_return_address(0), "H5Dread_async", call, [&](void* real, const Id* memory, const Id* file) {
        return reinterpret_cast<decltype(&H5Dread_async)>(real)(source_file, function, line, dataset, type,
                                                                *memory, *file, transfer, buffer, event_set);
      });
}

SDS_EXPORT int H5Dread_multi(size_t count, const Id* datasets, const Id* types, const Id* memory_spaces,
                             const Id* file_spaces, Id transfer, void* const* buffers) {
  const Call call{nullptr,  count,   datasets, types,   memory_spaces, file_spaces,
                  transfer, buffers, false,    nullptr, nullptr};
  return intercept(__builtin_return_address(0), "H5Dread_multi", call,
                   [&](void* real, const Id* memory, const Id* file) {
                     return reinterpret_cast<decltype(&H5Dread_multi)>(real)(count, datasets, types, memory,
                                                                             file, transfer, buffers);
                   });
}

SDS_EXPORT int H5Dread_multi_async(const char* source_file, const char* function, unsigned line, size_t count,
                                   const Id* datasets, const Id* types, const Id* memory_spaces,
                                   const Id* file_spaces, Id transfer, void* const* buffers, Id event_set) {
  const Call call{nullptr,  count,   datasets,       types,   memory_spaces, file_spaces,
                  transfer, buffers, event_set != 0, nullptr, nullptr};
  return intercept(__builtin_return_address(0), "H5Dread_multi_async", call,
                   [&](void* real, const Id* memory, const Id* file) {
                     return reinterpret_cast<decltype(&H5Dread_multi_async)>(real)(
                         source_file, function, line, count, datasets, types, memory, file, transfer, buffers,
                         event_set);
                   });
}

SDS_EXPORT int H5Dwrite(Id dataset, Id type, Id memory_space, Id file_space, Id transfer,
                        const void* buffer) {
  const Target target = find_hdf5(__builtin_return_address(0), "H5Dwrite", dataset);
  return write_to(target, 1, &dataset, dataset, type, memory_space, file_space, transfer, buffer);
}

SDS_EXPORT int H5Dwrite_multi(size_t count, const Id* datasets, const Id* types, const Id* memory_spaces,
                              const Id* file_spaces, Id transfer, const void* const* buffers) {
  const Target target = find_hdf5(__builtin_return_address(0), "H5Dwrite_multi",
                                  count > 0 && datasets != nullptr ? datasets[0] : -1);
  return write_to(target, count, datasets, count, datasets, types, memory_spaces, file_spaces, transfer,
                  buffers);
}

SDS_EXPORT int H5Dwrite_chunk(Id dataset, Id transfer, uint32_t skipped_filters, const uint64_t* start,
                              size_t bytes, const void* buffer) {
  const Target target = find_hdf5(__builtin_return_address(0), "H5Dwrite_chunk", dataset);
  return write_to(target, 1, &dataset, dataset, transfer, skipped_filters, start, bytes, buffer);
}

SDS_EXPORT int H5Dset_extent(Id dataset, const uint64_t* shape) {
  return write_to(find_hdf5(__builtin_return_address(0), "H5Dset_extent", dataset), 1, &dataset, dataset,
                  shape);
}

// Workers of multiprocessing leave this way, which runs no destructor.
SDS_EXPORT void _exit(int status) { leave(status); }           // NOLINT(bugprone-reserved-identifier)
SDS_EXPORT void _Exit(int status) noexcept { leave(status); }  // NOLINT(bugprone-reserved-identifier)

}  // namespace sds
