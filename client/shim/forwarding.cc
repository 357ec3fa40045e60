#include "client/shim/forwarding.h"

#include <dlfcn.h>

#include <climits>
#include <cstdio>
#include <cstring>

namespace sds {
namespace {

constexpr EngineEntry kNoEngine = {pass_through, [](void*, size_t, const Id*) {}, [] {}};

const EngineEntry* load_engine() {
  Dl_info shim;
  if (dladdr(&loaded_engine, &shim) == 0) return &kNoEngine;
  const char* slash = std::strrchr(shim.dli_fname, '/');
  const int folder_length = slash != nullptr ? static_cast<int>(slash + 1 - shim.dli_fname) : 0;
  char path[PATH_MAX];
  std::snprintf(path, sizeof path, "%.*s%s", folder_length, shim.dli_fname, kEngineFile);
  void* engine = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  const void* entry = engine != nullptr ? dlsym(engine, kEngineSymbol) : nullptr;
  dlerror();
  return entry != nullptr ? static_cast<const EngineEntry*>(entry) : &kNoEngine;
}

}  // namespace

// Threads that race here load the same library.
const EngineEntry& engine() {
  const EngineEntry* entry = loaded_engine.load(std::memory_order_acquire);
  if (entry == nullptr) loaded_engine.store(entry = load_engine(), std::memory_order_release);
  return *entry;
}

}  // namespace sds
