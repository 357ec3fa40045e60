#include <cstring>

#include "core/binding/common.h"
#include "core/src/replica_reader.h"
#include "core/src/seal.h"
#include "core/src/trust.h"

namespace sds {
namespace {

using Spans = std::vector<std::pair<uint64_t, uint64_t>>;

void read_hyperslab(ReplicaReader& reader, const Replica& replica, const Hyperslab& hyperslab,
                    const PackedOutput& to) {
  const Selection selection = selection_of(hyperslab, replica.manifest.layout.region);
  const Target whole = Target::whole(replica.grid.element_bytes());
  require(to.size() == selection.elements() * whole.bytes, "the buffer has the wrong size");
  reader.read(replica, selection, {&whole, 1}, span_of(to).data());
}

void read_columns(ReplicaReader& reader, const Replica& replica, const Spans& rows,
                  const std::vector<std::array<uint64_t, 3>>& columns, const PackedOutput& to) {
  const Box& region = replica.manifest.layout.region;
  require(region.size.size() == 1 && !rows.empty(), "there are no rows");
  std::vector<uint64_t> corners;
  for (const auto& [first, end] : rows) {
    require(region.start[0] <= first && first < end && end <= region.end(0), "rows are out of bounds");
    corners.insert(corners.end(), {first, end - 1});
  }
  const auto selection = Selection::blocks(1, std::move(corners));
  if (!selection) throw std::invalid_argument("the rows do not ascend");
  std::vector<Target> targets;
  for (const auto& [from, bytes, place] : columns) {
    require(bytes > 0 && place + bytes * selection->elements() <= to.size(), "the buffer is too small");
    targets.push_back({from, bytes, place, bytes});
  }
  reader.read(replica, *selection, targets, span_of(to).data());
}

}  // namespace

void bind_reading(nb::module_& m) {
  nb::enum_<Format>(m, "Format")
      .value("MANIFEST", Format::kManifest)
      .value("ROUTE", Format::kRoute)
      .value("TRACE", Format::kTrace);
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
      "verify_replica", [](const Path& folder) { TileLoader().verify(Replica::open(folder)); }, "folder"_a,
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
            for (const Field& field : self.fields) fields.emplace_back(field.offset, field.bytes);
            return fields;
          },
          "The offset and the bytes of each.");
  nb::class_<ReplicaReader>(m, "ReplicaReader")
      .def(nb::init<>())
      .def("set_cache_limit", &ReplicaReader::set_cache_limit, "limit"_a)
      .def("prepare", &ReplicaReader::prepare, "replica"_a)
      .def_prop_ro("tiles_loaded", &ReplicaReader::tiles_loaded)
      .def("read", &read_hyperslab, "replica"_a, "hyperslab"_a, "to"_a.noconvert())
      .def("read_columns", &read_columns, "replica"_a, "rows"_a, "columns"_a, "to"_a.noconvert(), Unlocked(),
           "Rows are (first, end). A column is its offset and bytes in the record, and where it is packed in "
           "`to`.")
      .def(
          "read_index",
          [](ReplicaReader& self, const Replica& replica, uint64_t field) {
            require(field < replica.fields.size(), "there is no such field");
            const std::vector<IndexRecord> records = self.read_index(replica, field);
            return nb::bytes(records.data(), records.size() * sizeof(IndexRecord));
          },
          "replica"_a, "field"_a);
}

}  // namespace sds
