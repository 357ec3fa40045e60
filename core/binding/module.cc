// sds.core.native: the core, for Python.
#include <system_error>

#include "core/binding/common.h"
#include "core/src/os/file.h"
#include "core/src/storage/storage.h"

namespace sds {
namespace {

void translate_system_error(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Refused&) {
    if (PyErr_Occurred() == nullptr) PyErr_SetString(PyExc_OSError, "the source cannot be read just now");
  } catch (const std::system_error& error) {
    const nb::object arguments = nb::make_tuple(error.code().value(), error.code().message());
    PyErr_SetObject(PyExc_OSError, arguments.ptr());
  }
}

}  // namespace
}  // namespace sds

NB_MODULE(native, m) {  // NOLINT(performance-unnecessary-value-param)
  const nanobind::exception<sds::Damaged> damaged(m, "DamagedError");
  nanobind::register_exception_translator(sds::translate_system_error);
  nanobind::set_leak_warnings(false);  // what a program still holds at its exit must not make us print
  sds::bind_storage(m);
  sds::bind_virtual_datasets(m);
  sds::bind_reading(m);
  sds::bind_read_path(m);
  sds::bind_archives(m);
  sds::bind_sources(m);
  sds::bind_hashing(m);
  sds::bind_writing(m);
  sds::bind_kernels(m);
  sds::bind_cost(m);
  sds::bind_traces(m);
}
