#include "client/shim/importers.h"

#include <dlfcn.h>

#include <cstring>

#include "client/shim/imports.h"

namespace sds {

namespace {

ElfW(Addr) base_of(const void* address) { return LoadedLibrary(address).base(); }

// A tool that comes before the shim keeps its place.
bool is_bound_to_shim(const LoadedLibrary& library, const char* name, void** slot) {
  const ElfW(Phdr)* data = library.segment(PT_LOAD, slot);
  if (data == nullptr || (data->p_flags & PF_W) == 0) return false;
  const ElfW(Addr) shim = base_of(importers);
  if (*slot == nullptr || library.segment(PT_LOAD, *slot) == nullptr) return base_of(*slot) == shim;
  // It is bound lazily. Under RTLD_DEEPBIND, which cannot be told, it has to pass by a tool behind the shim.
  const bool has_tool = base_of(dlsym(RTLD_NEXT, name)) != base_of(dlsym(RTLD_NEXT, "H5open"));
  dlerror();
  return !has_tool && base_of(dlsym(RTLD_DEFAULT, name)) == shim;
}

size_t number_of(const void* address) {
  size_t number = 0;
  while (number < kMaxImporters && importers[number] != nullptr && importers[number] != address) ++number;
  if (number < kMaxImporters) importers[number] = address;
  return number;
}

}  // namespace

void bind_imports(const LoadedLibrary& library, const Intercepted* functions, size_t count) {
  const auto bind = [&](const char* name, void** slot) {
    for (const Intercepted* function = functions; function < functions + count; ++function) {
      if (std::strcmp(name, function->name) != 0 || !is_bound_to_shim(library, name, slot)) continue;
      if (const size_t number = number_of(library.address()); number < kMaxImporters)
        library.change(static_cast<void*>(slot), sizeof *slot,
                       [&] { *slot = function->for_importer(number); });
    }
    return false;
  };
  for (const ElfW(Phdr) & segment : library.segments()) {
    if (segment.p_type != PT_DYNAMIC) continue;
    find_hdf5_import(library.base(), reinterpret_cast<const ElfW(Dyn)*>(library.base() + segment.p_vaddr),
                     bind);
  }
}

}  // namespace sds
