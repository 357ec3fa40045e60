#include "client/shim/importers.h"

#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>

#include "client/shim/imports.h"

namespace sds {

namespace {

struct Loaded {
  const void* address;
  dl_phdr_info found = {};

  const ElfW(Phdr) * segment(ElfW(Word) type, const void* holding) const {
    const ElfW(Addr) place = reinterpret_cast<ElfW(Addr)>(holding) - found.dlpi_addr;
    for (const ElfW(Phdr)* each = found.dlpi_phdr; each < found.dlpi_phdr + found.dlpi_phnum; ++each) {
      if (each->p_type == type && (holding == nullptr || place - each->p_vaddr < each->p_memsz)) return each;
    }
    return nullptr;
  }
};

int is_at_address(dl_phdr_info* candidate, size_t /*bytes*/, void* wanted) {
  Loaded& library = *static_cast<Loaded*>(wanted);
  library.found = {candidate->dlpi_addr, candidate->dlpi_name, candidate->dlpi_phdr, candidate->dlpi_phnum};
  return library.segment(PT_LOAD, library.address) != nullptr ? 1 : 0;
}

ElfW(Addr) base_of(const void* address) {
  Loaded library{address};
  return address != nullptr && dl_iterate_phdr(is_at_address, &library) != 0 ? library.found.dlpi_addr : 0;
}

// A tool that comes before the shim keeps its place.
bool is_bound_to_shim(const Loaded& library, const char* name, void** slot) {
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

// The loader has made the whole pages of that segment read-only by now.
void store(const Loaded& library, void** slot, void* function) {
  const ElfW(Addr) page_bytes = getpagesize();
  const ElfW(Addr) page = reinterpret_cast<ElfW(Addr)>(slot) / page_bytes * page_bytes;
  const ElfW(Phdr)* fixed = library.segment(PT_GNU_RELRO, slot);
  const bool read_only =
      fixed != nullptr && page + page_bytes <= library.found.dlpi_addr + fixed->p_vaddr + fixed->p_memsz;
  if (read_only && mprotect(reinterpret_cast<void*>(page), page_bytes, PROT_READ | PROT_WRITE) != 0) return;
  *slot = function;
  if (read_only) mprotect(reinterpret_cast<void*>(page), page_bytes, PROT_READ);
}

}  // namespace

void bind_imports(const void* address, const Intercepted* functions, size_t count) {
  Loaded library{address};
  if (dl_iterate_phdr(is_at_address, &library) == 0) return;
  const ElfW(Addr) base = library.found.dlpi_addr;
  const auto bind = [&](const char* name, void** slot) {
    for (const Intercepted* function = functions; function < functions + count; ++function) {
      if (std::strcmp(name, function->name) != 0 || !is_bound_to_shim(library, name, slot)) continue;
      if (const size_t number = number_of(address); number < kMaxImporters)
        store(library, slot, function->for_importer(number));
    }
    return false;
  };
  if (const ElfW(Phdr)* dynamic = library.segment(PT_DYNAMIC, nullptr))
    find_hdf5_import(base, reinterpret_cast<const ElfW(Dyn)*>(base + dynamic->p_vaddr), bind);
}

}  // namespace sds
