#include <cstring>

#include "core/binding/tables.h"
#include "core/src/formats/seal.h"
#include "core/src/os/trust.h"
#include "core/src/tiles/pipeline.h"

namespace sds {
namespace {

void read_hyperslab(Pipeline& reader, const Replica& replica, const Hyperslab& hyperslab,
                    const PackedOutput& to) {
  const Selection selection = selection_of(hyperslab, replica.manifest.layout.region);
  const Target whole = Target::whole(replica.grid.element_bytes());
  require(to.size() == selection.elements() * whole.bytes, "the buffer has the wrong size");
  reader.read(replica, selection, {&whole, 1}, span_of(to).data());
}

void read_columns(Pipeline& reader, const Replica& replica, const Spans& rows, const Columns& columns,
                  const PackedOutput& to) {
  const Selection selection = selection_of_rows(rows, replica);
  reader.read(replica, selection, targets_of(columns, selection, to), span_of(to).data());
}

}  // namespace

void bind_reading(nb::module_& m) {
  nb::enum_<Format>(m, "Format")
      .value("ARCHIVE", Format::kArchive)
      .value("MANIFEST", Format::kManifest)
      .value("ROUTE", Format::kRoute)
      .value("TRACE", Format::kTrace)
      .value("SEEN_PATTERNS", Format::kSeenPatterns);
  m.def(
      "seal", [](Format format, const nb::bytes& message) { return bytes_of(seal(format, view(message))); },
      "format"_a, "message"_a);
  m.def(
      "unseal",
      [](Format format, const nb::bytes& stored,
         size_t offset) -> std::optional<std::pair<nb::bytes, size_t>> {
        std::string_view rest = view(stored).substr(offset);
        if (is_unfinished(format, rest)) return std::nullopt;
        nb::bytes message = bytes_of(unseal(format, rest));
        return std::pair(message, stored.size() - rest.size());
      },
      "format"_a, "stored"_a, "offset"_a = 0,
      "The message at `offset` and the offset after it, or None if the bytes end first.");
  m.def(
      "route_name", [](const nb::bytes& source) { return hexadecimal(decode_source(view(source)).key()); },
      "source"_a);
  m.def(
      "read_manifest", [](const Path& folder) { return bytes_of(read_manifest(folder)); }, "folder"_a);
  m.def(
      "verify_replica", [](const Path& folder) { Pipeline().verify(Replica::open(folder)); }, "folder"_a,
      Unlocked());
  m.def(
      "is_trusted_home", [](const Path& home) { return is_trusted_home(home); }, "home"_a);
  m.attr("HAS_BOUNDS") = kHasBounds;
  m.attr("HAS_NAN") = kHasNan;

  nb::class_<Replica>(m, "Replica")
      .def(
          "__init__", [](Replica* self, const Path& folder) { new (self) Replica(Replica::open(folder)); },
          "folder"_a)
      .def(
          "__init__",
          [](Replica* self, const Path& folder, const nb::bytes& manifest) {
            new (self) Replica(folder, decode_manifest(view(manifest)));
          },
          "folder"_a, "manifest"_a)
      .def_prop_ro(
          "fields",
          [](const Replica& self) {
            Spans fields;
            for (const Field& field : self.fields) fields.push_back(pair_of(field));
            return fields;
          },
          "The offset and the bytes of each.")
      .def_prop_ro("tile_count",
                   [](const Replica& self) { return self.tiles_per_field * self.fields.size(); })
      .def_prop_ro(
          "row_number_field", [](const Replica& self) { return pair_of(self.sort_fields().row_number); },
          "Of a sorted replica, like the next.")
      .def_prop_ro("bucket_field", [](const Replica& self) { return pair_of(self.sort_fields().bucket); });
  nb::class_<Pipeline>(m, "ReplicaReader")
      .def(nb::init<>())
      .def(
          "set_cache_limit", [](Pipeline& self, uint64_t limit) { self.cache().set_limit(limit); }, "limit"_a)
      .def("prepare", &Pipeline::warm_up, "replica"_a)
      .def_prop_ro("tiles_loaded", &Pipeline::tiles_loaded)
      .def("read", &read_hyperslab, "replica"_a, "hyperslab"_a, "to"_a.noconvert())
      .def("read_columns", &read_columns, "replica"_a, "rows"_a, "columns"_a, "to"_a.noconvert(), Unlocked(),
           "Rows are (first, end). A column is its offset and bytes in the record, and where it is packed in "
           "`to`.");
}

}  // namespace sds
