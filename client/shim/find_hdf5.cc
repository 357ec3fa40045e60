#include "client/shim/find_hdf5.h"

#include <dlfcn.h>
#include <link.h>

#include <atomic>
#include <cerrno>
#include <cstdlib>
#include <cstring>

#include "client/shim/imports.h"

namespace sds {
namespace {

constexpr int kDatasetKind = 5;  // H5I_DATASET

struct Site {
  const void* address;
  const char* name;
  Target target;
  const Site* next;
};

std::atomic<const Site*> known_sites;

link_map* object_at(const void* address) {
  Dl_info info;
  void* object = nullptr;
  return dladdr1(address, &info, &object, RTLD_DL_LINKMAP) != 0 ? static_cast<link_map*>(object) : nullptr;
}

// The handle is never closed: what is remembered about an address holds only while its library stays loaded.
void* pin(const link_map* object) {
  return object != nullptr && object->l_name[0] != '\0' ? dlopen(object->l_name, RTLD_LAZY | RTLD_NOLOAD)
                                                        : nullptr;
}

// The library that defines H5open, among `object` and its dependencies. The shim does not define that name.
link_map* hdf5_below(const link_map* object) {
  void* handle = pin(object);
  return handle != nullptr ? object_at(dlsym(handle, "H5open")) : nullptr;
}

// The best evidence: the HDF5 to which the loader has bound the caller's other imports.
link_map* hdf5_bound_to(const link_map* caller) {
  link_map* hdf5 = nullptr;
  find_hdf5_import(caller->l_addr, caller->l_ld, [&](const char* /*name*/, void** slot) {
    link_map* bound = object_at(*slot);
    if (bound != nullptr && bound != caller && hdf5_below(bound) == bound) hdf5 = bound;
    return hdf5 != nullptr;
  });
  return hdf5;
}

Target target_in(const link_map* hdf5, const char* name) {
  void* library = pin(hdf5);
  // A tool that is preloaded after the shim, such as an I/O profiler, still gets to see the call.
  void* next = dlsym(RTLD_NEXT, name);
  const link_map* owner = object_at(next);
  if (owner != nullptr && hdf5_below(owner) != owner) return {library, next};
  return {library, library != nullptr ? dlsym(library, name) : nullptr};
}

// The last resort, where nothing shows the caller and no HDF5 is global: the only one that has such a
// dataset.
link_map* hdf5_owning(Id dataset) {
  link_map* owner = nullptr;
  for (link_map* object = _r_debug.r_map; object != nullptr; object = object->l_next) {
    if (std::strstr(object->l_name, "hdf5") == nullptr || hdf5_below(object) != object) continue;
    const auto kind_of = reinterpret_cast<int (*)(Id)>(dlsym(pin(object), "H5Iget_type"));
    if (kind_of == nullptr || kind_of(dataset) != kDatasetKind) continue;
    if (owner != nullptr) return nullptr;
    owner = object;
  }
  return owner;
}

void remember(const void* address, const char* name, const Target& target) {
  auto* site = static_cast<Site*>(std::malloc(sizeof(Site)));
  if (site == nullptr) return;
  *site = {address, name, target, known_sites.load()};
  while (!known_sites.compare_exchange_weak(site->next, site)) {
  }
}  // NOLINT(clang-analyzer-unix.Malloc): the list owns it

[[gnu::noinline]] Target resolve(const void* site, const char* name, Id dataset) {
  const link_map* caller = object_at(site);
  const link_map* hdf5 = caller != nullptr ? hdf5_bound_to(caller) : nullptr;
  if (hdf5 == nullptr) hdf5 = hdf5_below(caller);
  if (hdf5 != nullptr) {
    pin(caller);
    const Target target = target_in(hdf5, name);
    remember(site, name, target);
    return target;
  }
  hdf5 = object_at(dlsym(RTLD_NEXT, "H5open"));
  return target_in(hdf5 != nullptr ? hdf5 : hdf5_owning(dataset), name);
}

}  // namespace

void* library_of(const void* function) { return pin(object_at(function)); }

Target find_hdf5(const void* site, const char* name, Id dataset) {
  for (const Site* known = known_sites.load(std::memory_order_acquire); known != nullptr;
       known = known->next) {
    if (known->address == site && known->name == name) return known->target;
  }
  const int error_number = errno;
  const Target target = resolve(site, name, dataset);
  dlerror();  // the program must not find our failed searches there
  errno = error_number;
  return target;
}

}  // namespace sds
