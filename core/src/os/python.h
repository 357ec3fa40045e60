// The process's own Python, if it has one. The core links none.
#pragma once

#include <sys/types.h>

#include <memory>

namespace sds {

// All of the stable ABI.
// clang-format off
#define SDS_PYTHON(X) \
  X(int, PyBytes_AsStringAndSize, void*, char**, ssize_t*) \
  X(void*, PyBytes_FromStringAndSize, const char*, ssize_t) \
  X(void*, PyDict_GetItemString, void*, const char*) \
  X(void, PyErr_Clear, void) \
  X(void, PyErr_Fetch, void**, void**, void**) \
  X(void*, PyErr_Occurred, void) \
  X(void, PyErr_Restore, void*, void*, void*) \
  X(void, PyEval_RestoreThread, void*) \
  X(void*, PyEval_SaveThread, void) \
  X(int, PyGILState_Ensure, void) \
  X(void*, PyGILState_GetThisThreadState, void) \
  X(void, PyGILState_Release, int) \
  X(void*, PyImport_GetModuleDict, void) \
  X(void*, PyImport_ImportModule, const char*) \
  X(long long, PyLong_AsLongLong, void*) \
  X(void*, PyMemoryView_FromMemory, char*, ssize_t, int) \
  X(int, PyObject_AsFileDescriptor, void*) \
  X(void*, PyObject_CallMethod, void*, const char*, const char*, ...) \
  X(void*, PyObject_GetAttrString, void*, const char*) \
  X(void*, PyObject_Type, void*) \
  X(int, PyType_IsSubtype, void*, void*) \
  X(const char*, PyUnicode_AsUTF8AndSize, void*, ssize_t*) \
  X(void, Py_DecRef, void*)
// clang-format on

struct Python {
  // Whether this thread may wait for the GIL: it is one of Python's, and has no exception pending.
  bool is_callable() const;
  // Whether a call has left this thread with an exception, such as KeyboardInterrupt.
  bool has_raised() const;

#define SDS_FIND_IN_PYTHON(Result, name, ...) \
  Result (*name)(__VA_ARGS__) =               \
      reinterpret_cast<Result (*)(__VA_ARGS__)>(find(#name));  // NOLINT(bugprone-macro-parentheses)
  bool is_loaded = true;
  SDS_PYTHON(SDS_FIND_IN_PYTHON)

 private:
  void* find(const char* name);
};

const Python& python();

// Holds the GIL.
class Interpreter {
 public:
  using Object = std::unique_ptr<void, void (*)(void*)>;

  Interpreter() = default;
  Interpreter(const Interpreter&) = delete;
  ~Interpreter() { python().PyGILState_Release(state_); }

  static Object owned(void* object) { return {object, python().Py_DecRef}; }
  // Null if it raises, or an exception is pending already. That is left for the program.
  template <class... Arguments>
  Object call(void* object, const char* method, const char* format = nullptr, Arguments... arguments) const {
    if (python().PyErr_Occurred() != nullptr) return owned(nullptr);
    return owned(python().PyObject_CallMethod(object, method, format, arguments...));
  }

  // The rest clear exceptions, so none may be pending.
  Object attribute(void* object, const char* name) const;
  // Null unless the program has imported the module.
  Object member(const char* module, const char* name) const;
  bool is_instance(void* object, const char* module, const char* name) const;

 private:
  const int state_ = python().PyGILState_Ensure();
};

}  // namespace sds
