// A source's bytes and versions, and the arrays that a parser finds in it.
#include "core/binding/common.h"
#include "core/src/formats/wire.h"
#include "core/src/parsers/parser.h"
#include "core/src/storage/local_file.h"
#include "core/src/storage/remote_object.h"

namespace sds {
namespace {

std::optional<std::vector<nb::bytes>> list_arrays(const Storage& storage, const nb::bytes& encoded) {
  const Source source = decode_source(view(encoded));
  std::optional<std::vector<Dataset>> found;
  Registered<Parser>::find(
      [&](const Parser& parser) { return parser.list != nullptr && (found = parser.list(storage, source)); });
  if (!found) return std::nullopt;
  std::vector<nb::bytes> listed;
  for (const Dataset& dataset : *found) listed.push_back(bytes_of(wire::encode(dataset)));
  return listed;
}

}  // namespace

void bind_storage(nb::module_& m) {
  nb::class_<Storage>(m, "Storage")
      .def(
          "expose_writes",
          [](const Storage& self, bool wait) {
            return self.expose_writes(wait ? Waiting::kAsLongAsItTakes : Waiting::kBrief);
          },
          "wait"_a = true, Unlocked(),
          "True if every later write, also through a mapping, will make another version once this has "
          "settled.");
  nb::class_<LocalFile, Storage>(m, "LocalFile", "The descriptor has to be open whenever it is used.")
      .def(nb::init<int>(), "descriptor"_a);
  nb::class_<RemoteObject, Storage>(m, "RemoteObject")
      .def(
          "__init__", [](RemoteObject* self, nb::handle reader) { new (self) RemoteObject(reader.ptr()); },
          "reader"_a, nb::keep_alive<1, 2>())
      .def("send_hints", &RemoteObject::send_hints);
  m.def("is_only_in_memory", &is_only_in_memory, "device"_a);
  m.def(
      "seconds_until_settled",
      [](int64_t ctime_ns, double quiet_seconds) {
        return Source{{.ctime_ns = ctime_ns}}.seconds_until_settled(quiet_seconds);
      },
      "ctime_ns"_a, "quiet_seconds"_a = 0.0);
  m.def("list_arrays", &list_arrays, "storage"_a, "source"_a,
        "Each is an encoded Dataset. None for a format that its own library has to list, as HDF5 does.");
}

}  // namespace sds
