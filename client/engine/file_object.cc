#include "client/engine/file_object.h"

#include <dlfcn.h>

#include <memory>

namespace sds {
namespace {

// All of the stable ABI.
// clang-format off
#define SDS_PYTHON(X) \
  X(void*, PyDict_GetItemString, void*, const char*) \
  X(void, PyErr_Clear, void) \
  X(void*, PyErr_Occurred, void) \
  X(int, PyGILState_Ensure, void) \
  X(void*, PyGILState_GetThisThreadState, void) \
  X(void, PyGILState_Release, int) \
  X(void*, PyImport_GetModuleDict, void) \
  X(long long, PyLong_AsLongLong, void*) \
  X(int, PyObject_AsFileDescriptor, void*) \
  X(void*, PyObject_GetAttrString, void*, const char*) \
  X(void*, PyObject_Type, void*) \
  X(int, PyType_IsSubtype, void*, void*) \
  X(const char*, PyUnicode_AsUTF8AndSize, void*, ssize_t*) \
  X(void, Py_DecRef, void*)
// clang-format on

struct Python {
#define SDS_FIND_IN_PYTHON(Result, name, ...) \
  Result (*name)(__VA_ARGS__) = find<Result (*)(__VA_ARGS__)>(#name);  // NOLINT(bugprone-macro-parentheses)
  bool is_loaded = true;
  SDS_PYTHON(SDS_FIND_IN_PYTHON)

  template <class Function>
  Function find(const char* name) {
    void* found = dlsym(RTLD_DEFAULT, name);
    dlerror();
    is_loaded = is_loaded && found != nullptr;
    return reinterpret_cast<Function>(found);
  }
};

const Python& python() {
  static const Python functions;
  return functions;
}

// Holds the GIL. It must not be made while an exception is pending, as it clears those of its own calls.
class Interpreter {
 public:
  using Object = std::unique_ptr<void, void (*)(void*)>;

  Interpreter() = default;
  Interpreter(const Interpreter&) = delete;
  ~Interpreter() {
    python().PyErr_Clear();
    python().PyGILState_Release(state_);
  }

  Object attribute(void* object, const char* name) const {
    Object found(object != nullptr ? python().PyObject_GetAttrString(object, name) : nullptr,
                 python().Py_DecRef);
    python().PyErr_Clear();
    return found;
  }
  // Null unless the program has imported the module.
  Object member(const char* module, const char* name) const {
    return attribute(python().PyDict_GetItemString(python().PyImport_GetModuleDict(), module), name);
  }
  bool is_instance(void* object, const char* module, const char* name) const {
    const Object type = member(module, name);
    return type && python().PyType_IsSubtype(type_of(object).get(), type.get()) != 0;
  }
  // A subclass, or a method that was replaced, may give other bytes.
  bool is_unaltered(void* object, const char* module, const char* name) const {
    if (object == nullptr || type_of(object) != member(module, name)) return false;
    const Object own = attribute(object, "__dict__");
    for (const char* method : {"read", "readinto", "seek", "fileno"}) {
      if (own && python().PyDict_GetItemString(own.get(), method) != nullptr) return false;
    }
    return true;
  }

 private:
  static Object type_of(void* object) { return {python().PyObject_Type(object), python().Py_DecRef}; }

  const int state_ = python().PyGILState_Ensure();
};

// The number of h5py's driver means another in another HDF5 of the process.
bool is_h5pys_driver(const Hdf5& hdf5, Id driver) {
  const Interpreter interpreter;
  const auto number = interpreter.member("h5py.h5fd", "fileobj_driver");
  const auto file = interpreter.member("h5py.h5fd", "__file__");
  if (!number || !file || python().PyLong_AsLongLong(number.get()) != driver) return false;
  const char* path = python().PyUnicode_AsUTF8AndSize(file.get(), nullptr);
  void* module = path != nullptr ? dlopen(path, RTLD_LAZY | RTLD_NOLOAD) : nullptr;
  const bool is_its_hdf5 =
      module != nullptr && dlsym(module, "H5Pget_driver") == reinterpret_cast<void*>(hdf5.H5Pget_driver);
  if (module != nullptr) dlclose(module);
  dlerror();
  return is_its_hdf5;
}

}  // namespace

std::optional<FileObject> FileObject::of(const Hdf5& hdf5, Id file) {
  // HDF5's own drivers have a handle. Waiting for the GIL is safe only where the driver would do so too.
  if (void* handle = nullptr; hdf5.H5Fget_vfd_handle(file, h5::kDefault, &handle) >= 0) return std::nullopt;
  if (!python().is_loaded || python().PyGILState_GetThisThreadState() == nullptr || has_raised())
    return std::nullopt;
  const Owned access(hdf5, hdf5.H5Fget_access_plist(file));
  void* object = hdf5.H5Pget_driver_info(access);
  if (object == nullptr || !is_h5pys_driver(hdf5, hdf5.H5Pget_driver(access))) return std::nullopt;
  return FileObject(object);
}

int FileObject::descriptor() const {
  const Interpreter interpreter;
  void* object = object_;  // each wrapper keeps the next alive
  if (interpreter.is_unaltered(object, "fsspec.implementations.local", "LocalFileOpener"))
    object = interpreter.attribute(object, "f").get();
  if (interpreter.is_unaltered(object, "_io", "BufferedReader"))
    object = interpreter.attribute(object, "raw").get();
  return interpreter.is_unaltered(object, "_io", "FileIO") ? python().PyObject_AsFileDescriptor(object) : -1;
}

bool FileObject::is_fixed() const {
  const Interpreter interpreter;
  return interpreter.is_instance(object_, "zipfile", "ZipExtFile") ||
         interpreter.is_instance(object_, "fsspec.spec", "AbstractBufferedFile");
}

bool FileObject::has_raised() {
  const int state = python().PyGILState_Ensure();
  const bool is_pending = python().PyErr_Occurred() != nullptr;
  python().PyGILState_Release(state);
  return is_pending;
}

}  // namespace sds
