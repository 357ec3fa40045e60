#include "core/src/reading/read_path.h"

#include <nanobind/stl/map.h>
#include <unistd.h>

#include "core/binding/tables.h"
#include "core/src/os/env.h"
#include "core/src/reading/open_table.h"
#include "core/src/storage/local_file.h"

namespace sds {
namespace {

using Settings = std::map<std::string, std::string>;

std::vector<TableReplica> replicas_behind(ReadPath& path, const nb::bytes& source, int descriptor) {
  const Source decoded = decode_source(view(source));
  const nb::gil_scoped_release unlocked;
  return table_replicas(path.open(decoded), std::make_shared<LocalFile>(descriptor));
}

void trace_query(ReadPath& path, const std::optional<nb::bytes>& table, const nb::bytes& pattern,
                 bool redirected) {
  const Outcome outcome = redirected ? Outcome{Outcome::From::kReplica, Fallback::SERVED} : Outcome();
  if (!table) return path.trace(nullptr, Pattern(), outcome);
  const Dataset dataset = decode_dataset(view(*table));
  path.trace(&dataset, decode_pattern(view(pattern), dataset), outcome);
}

bool home_is_missing(ReadPath& path) {
  const auto missing = std::make_shared<bool>(false);
  Home& home = path.resources().home;
  return home.run([missing, spool = home.path() + "/spool"] {
    *missing = Env::get().access(spool.c_str(), F_OK) != 0;
  }) && *missing;
}

}  // namespace

void bind_read_path(nb::module_& m) {
  m.attr("USUAL_LINK_BYTES") = kUsualLinkBytes;
  m.attr("MAX_SORTED_SHARE") = kMaxSortedShare;
  m.def("note_one_time", &Spool::note_one_time, "seconds"_a);
  nb::class_<TableReplica>(m, "TableReplica")
      .def_prop_ro("manifest", [](const TableReplica& self) { return bytes_of(self.manifest); })
      .def_prop_ro("replica", [](const TableReplica& self) -> const Replica& { return *self.replica; })
      .def("pays_for", &TableReplica::pays_for, "rows"_a, "tests_key"_a,
           "Whether a query that has to read so many rows of this sorted replica should use it.")
      .def(
          "read_index",
          [](const TableReplica& self, uint64_t field) {
            require(field < self.replica->fields.size(), "there is no such field");
            return bytes_of(self.read_index(field));
          },
          "field"_a)
      .def(
          "read_columns",
          [](const TableReplica& self, const Spans& rows, const Columns& columns, const PackedOutput& to) {
            const Selection selection = selection_of_rows(rows, *self.replica);
            self.read(selection, targets_of(columns, selection, to), span_of(to).data());
          },
          "rows"_a, "columns"_a, "to"_a.noconvert(), Unlocked());
  nb::class_<ReadPath>(m, "ReadPath",
                       "As the variables are now. It has to outlive the replicas that it gives.")
      .def(
          "__init__",
          [](ReadPath* self, const Settings& settings) { new (self) ReadPath(Environment::read(settings)); },
          "settings"_a = Settings())
      .def("flush", &ReadPath::flush, Unlocked())
      .def("table_replicas", &replicas_behind, "source"_a, "descriptor"_a,
           "Those that hold a whole table or column. The descriptor has to stay open while they are used.")
      .def("trace_query", &trace_query, "table"_a.none(), "pattern"_a, "redirected"_a)
      .def("home_is_missing", &home_is_missing, Unlocked())
      .def("finish", &ReadPath::finish, Unlocked());
}

}  // namespace sds
