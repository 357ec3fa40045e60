#include "client/shim/forwarding.h"

#include <dlfcn.h>

#include <climits>
#include <cstdio>
#include <cstring>

namespace sds {
namespace {

constexpr EngineEntry kNoEngine = {pass_through, [](void*, size_t, const Id*) {}, [] {}};

}  // namespace

const void* engine_symbol(const char* name) {
  Dl_info shim;
  if (dladdr(&loaded_engine, &shim) == 0) return nullptr;
  const char* slash = std::strrchr(shim.dli_fname, '/');
  const int folder_length = slash != nullptr ? static_cast<int>(slash + 1 - shim.dli_fname) : 0;
  char path[PATH_MAX];
  std::snprintf(path, sizeof path, "%.*s%s", folder_length, shim.dli_fname, kEngineFile);
  void* engine = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  const void* symbol = engine != nullptr ? dlsym(engine, name) : nullptr;
  dlerror();
  return symbol;
}

// Threads that race here load the same library.
const EngineEntry& engine() {
  const EngineEntry* entry = loaded_engine.load(std::memory_order_acquire);
  if (entry != nullptr) return *entry;
  entry = static_cast<const EngineEntry*>(engine_symbol(kEngineSymbol));
  loaded_engine.store(entry = entry != nullptr ? entry : &kNoEngine, std::memory_order_release);
  return *entry;
}

}  // namespace sds
