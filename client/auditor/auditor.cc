// An LD_AUDIT library, which sees the bindings that pass the shim by. It has no libc: loading a second one
// would take every process longer than all the rest does.
#include <link.h>

#include "client/shim/call.h"

#define SDS_HOOK extern "C" __attribute__((visibility("default")))

namespace sds {
namespace {

enum Kind : uintptr_t { kOther, kHdf5, kShim };

FindStandIn find_stand_in;

bool begins_with(const char* text, const char* start) {
  while (*start != '\0' && *text == *start) ++text, ++start;
  return *start == '\0';
}

Kind kind_of(const char* path) {
  const char* name = path;
  for (; *path != '\0'; ++path) name = *path == '/' ? path + 1 : name;
  return begins_with(name, "libsds_shim") ? kShim : begins_with(name, "libhdf5") ? kHdf5 : kOther;
}

}  // namespace

SDS_HOOK unsigned la_version(unsigned version) { return version; }

SDS_HOOK unsigned la_objopen(link_map* object, Lmid_t space, uintptr_t* cookie) {
  *cookie = space == LM_ID_BASE ? kind_of(object->l_name) : kOther;
  return space != LM_ID_BASE ? 0 : *cookie == kOther ? LA_FLG_BINDFROM : LA_FLG_BINDFROM | LA_FLG_BINDTO;
}

SDS_HOOK uintptr_t la_symbind64(Elf64_Sym* symbol, unsigned /*index*/, uintptr_t* caller, uintptr_t* owner,
                                unsigned* /*flags*/, const char* name) {
  if (*owner == kShim && begins_with(name, kStandInSymbol))
    find_stand_in = reinterpret_cast<FindStandIn>(symbol->st_value);
  if (*owner != kHdf5 || *caller == kShim || find_stand_in == nullptr || !begins_with(name, "H5D"))
    return symbol->st_value;
  void* stand_in = find_stand_in(name, reinterpret_cast<void*>(symbol->st_value));
  return stand_in != nullptr ? reinterpret_cast<uintptr_t>(stand_in) : symbol->st_value;
}

}  // namespace sds
