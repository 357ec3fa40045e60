#include "core/src/os/python.h"

#include <dlfcn.h>

namespace sds {

void* Python::find(const char* name) {
  void* found = dlsym(RTLD_DEFAULT, name);
  dlerror();
  is_loaded = is_loaded && found != nullptr;
  return found;
}

bool Python::is_callable() const {
  return is_loaded && PyGILState_GetThisThreadState() != nullptr && !has_raised();
}

bool Python::has_raised() const {
  const Interpreter interpreter;
  return PyErr_Occurred() != nullptr;
}

const Python& python() {
  static const Python functions;
  return functions;
}

Interpreter::Object Interpreter::attribute(void* object, const char* name) const {
  Object found = owned(object != nullptr ? python().PyObject_GetAttrString(object, name) : nullptr);
  python().PyErr_Clear();
  return found;
}

Interpreter::Object Interpreter::member(const char* module, const char* name) const {
  return attribute(python().PyDict_GetItemString(python().PyImport_GetModuleDict(), module), name);
}

bool Interpreter::is_instance(void* object, const char* module, const char* name) const {
  const Object type = member(module, name);
  return type && python().PyType_IsSubtype(owned(python().PyObject_Type(object)).get(), type.get()) != 0;
}

}  // namespace sds
