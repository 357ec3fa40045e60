#include "client/engine/hdf5.h"

#include <dlfcn.h>

namespace sds {
namespace {

std::atomic<Hdf5*> libraries;
std::atomic<uint64_t> epochs;

int end_epoch(const char* /*name*/, size_t /*size*/, void* value) {
  (*static_cast<std::atomic<uint64_t>**>(value))->store(0);
  return 0;
}

}  // namespace

Hdf5::Hdf5(void* library) : library(library) {
#define SDS_FIND(Result, name, ...) name = reinterpret_cast<decltype(name)>(dlsym(library, #name));
#define SDS_REQUIRE(Result, name, ...) complete = complete && (name) != nullptr;
  bool complete = true;
  SDS_HDF5_REQUIRED(SDS_FIND)
  SDS_HDF5_OPTIONAL(SDS_FIND)
  SDS_HDF5_REQUIRED(SDS_REQUIRE)
  dlerror();
  unsigned major = 0;
  unsigned minor = 0;
  unsigned release = 0;
  if (complete && H5get_libversion(&major, &minor, &release) >= 0) version_ = 100 * major + minor;
}

Hdf5& Hdf5::of(void* library) {
  for (Hdf5* known = libraries.load(std::memory_order_acquire); known != nullptr; known = known->next_) {
    if (known->library == library) return *known;
  }
  auto* added = new Hdf5(library);  // a thread that races this one makes a harmless twin
  added->next_ = libraries.load();
  while (!libraries.compare_exchange_weak(added->next_, added)) {
  }
  return *added;
}

// Leaves a property list open, for H5close to close. That is noticed whoever calls H5close.
uint64_t Hdf5::begin_epoch(Id any_dataset) {
  if (epoch() != 0) return epoch();
  const Id sentinel = H5Dget_access_plist(any_dataset);
  std::atomic<uint64_t>* value = &epoch_;
  if (H5Pinsert2(sentinel, "sds", sizeof(void*), &value, nullptr, nullptr, nullptr, nullptr, nullptr,
                 end_epoch) >= 0) {
    epoch_ = ++epochs;
  } else if (sentinel >= 0) {
    H5Idec_ref(sentinel);
  }
  return epoch();
}

Quiet::Quiet(const Hdf5& hdf5) : hdf5_(hdf5) {
  hdf5.H5Eauto_is_v2(h5::kDefault, &modern_);
  if (hdf5.H5Eget_auto1 == nullptr) modern_ = 1;
  modern_ != 0 ? hdf5.H5Eget_auto2(h5::kDefault, &handler_, &handler_data_)
               : hdf5.H5Eget_auto1(&handler_, &handler_data_);
  if (handler_ == nullptr) return;
  modern_ != 0 ? hdf5.H5Eset_auto2(h5::kDefault, nullptr, nullptr) : hdf5.H5Eset_auto1(nullptr, nullptr);
}

Quiet::~Quiet() {
  hdf5_.H5Eclear2(h5::kDefault);
  if (handler_ == nullptr) return;
  modern_ != 0 ? hdf5_.H5Eset_auto2(h5::kDefault, handler_, handler_data_)
               : hdf5_.H5Eset_auto1(handler_, handler_data_);
}

}  // namespace sds
