#include "client/engine/file_object.h"

#include <dlfcn.h>

#include "core/src/os/python.h"

namespace sds {
namespace {

// A subclass, or a method that was replaced, may give other bytes.
bool is_unaltered(const Interpreter& interpreter, void* object, const char* module, const char* name) {
  if (object == nullptr ||
      Interpreter::owned(python().PyObject_Type(object)) != interpreter.member(module, name))
    return false;
  const Interpreter::Object own = interpreter.attribute(object, "__dict__");
  for (const char* method : {"read", "readinto", "seek", "fileno"}) {
    if (own && python().PyDict_GetItemString(own.get(), method) != nullptr) return false;
  }
  return true;
}

// The number of h5py's driver means another in another HDF5 of the process.
bool is_h5pys_driver(const Hdf5& hdf5, Id driver) {
  const Interpreter interpreter;
  const auto number = interpreter.member("h5py.h5fd", "fileobj_driver");
  const auto file = interpreter.member("h5py.h5fd", "__file__");
  if (!number || !file || python().PyLong_AsLongLong(number.get()) != driver) return false;
  const char* path = python().PyUnicode_AsUTF8AndSize(file.get(), nullptr);
  python().PyErr_Clear();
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
  if (!python().is_callable()) return std::nullopt;
  const Owned access(hdf5, hdf5.H5Fget_access_plist(file));
  void* object = hdf5.H5Pget_driver_info(access);
  if (object == nullptr || !is_h5pys_driver(hdf5, hdf5.H5Pget_driver(access))) return std::nullopt;
  return FileObject(object);
}

int FileObject::descriptor() const {
  const Interpreter interpreter;
  void* object = object_;  // each wrapper keeps the next alive
  if (is_unaltered(interpreter, object, "fsspec.implementations.local", "LocalFileOpener"))
    object = interpreter.attribute(object, "f").get();
  if (is_unaltered(interpreter, object, "_io", "BufferedReader"))
    object = interpreter.attribute(object, "raw").get();
  if (!is_unaltered(interpreter, object, "_io", "FileIO")) return -1;
  const int descriptor = python().PyObject_AsFileDescriptor(object);
  python().PyErr_Clear();  // it may be closed
  return descriptor;
}

bool FileObject::is_fixed() const {
  const Interpreter interpreter;
  return interpreter.is_instance(object_, "zipfile", "ZipExtFile") ||
         interpreter.is_instance(object_, "fsspec.spec", "AbstractBufferedFile");
}

void* FileObject::reader() const {
  const Interpreter interpreter;
  if (!interpreter.is_instance(object_, "sds.core.remote.files", "RemoteFile")) return nullptr;
  void* reader = interpreter.attribute(object_, "reader").release();
  python().Py_DecRef(reader);  // the object keeps it alive
  return reader;
}

void* reader_of_url(const Hdf5& hdf5, Id file) {
  constexpr uint64_t kLeastBytes = 1 << 20;  // a smaller file does not repay another opening
  std::string name(std::max<ssize_t>(hdf5.H5Fget_name(file, nullptr, 0), 0), '\0');
  uint64_t size = 0;
  if (hdf5.H5Fget_name(file, name.data(), name.size() + 1) <= 0 || !name.starts_with("http") ||
      hdf5.H5Fget_filesize(file, &size) < 0 || size < kLeastBytes || !python().is_callable())
    return nullptr;
  const Interpreter interpreter;
  const auto module = Interpreter::owned(python().PyImport_ImportModule("sds.core.remote.libnetcdf"));
  if (!module) return python().PyErr_Clear(), nullptr;  // SDS is not installed in this Python
  auto reader =
      interpreter.call(module.get(), "reader_of", "yK", name.c_str(), static_cast<unsigned long long>(size));
  if (!reader) python().PyErr_Clear();
  const bool is_one = reader && interpreter.is_instance(reader.get(), "sds.core.remote.reader", "Reader");
  return is_one ? reader.release() : nullptr;
}

}  // namespace sds
