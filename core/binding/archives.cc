#include <fcntl.h>
#include <nanobind/stl/function.h>
#include <sys/file.h>

#include <deque>

#include "core/binding/common.h"
#include "core/src/formats/wire.h"
#include "core/src/os/descriptors.h"
#include "core/src/os/env.h"
#include "core/src/os/many_files.h"
#include "core/src/os/python.h"
#include "core/src/reading/open_archive.h"

namespace sds {
namespace {

using Table = nb::ndarray<const int64_t, nb::ndim<2>, nb::c_contig, nb::device::cpu>;
using Blocks = nb::ndarray<const int64_t, nb::ndim<3>, nb::c_contig, nb::device::cpu>;

std::vector<std::string> paths_in(const nb::bytes& joined) {
  const std::vector<std::string_view> paths = split(view(joined), '\0');
  return {paths.begin(), paths.end()};
}

nb::bytes identities(const nb::bytes& joined) {
  const std::vector<std::string> paths = paths_in(joined);
  std::vector<std::array<int64_t, 4>> rows(paths.size());
  {
    const nb::gil_scoped_release unlocked;
    for_each_file(paths.size(), [&](size_t number) {
      struct stat status {};
      if (Env::get().stat(paths[number].c_str(), &status) != 0) return;
      const Source source = Source::of({}, status);
      rows[number] = {static_cast<int64_t>(source.inode), status.st_size, source.mtime_ns, source.ctime_ns};
    });
  }
  return nb::bytes(rows.data(), rows.size() * sizeof rows[0]);
}

std::vector<size_t> unavailable(const nb::bytes& joined, bool try_locks) {
  const std::vector<std::string> paths = paths_in(joined);
  const nb::gil_scoped_release unlocked;
  const Descriptors descriptors;
  std::vector<char> is_available(paths.size());
  for_each_file(paths.size(), [&](size_t number) {
    const int descriptor = Env::get().open(paths[number].c_str(), O_RDONLY);
    if (descriptor < 0) return;
    struct stat status {};
    is_available[number] = Env::get().fstat(descriptor, &status) == 0 &&
                           !descriptors.has_open_for_writing(status) &&
                           (!try_locks || flock(descriptor, LOCK_SH | LOCK_NB) == 0 || errno == ENOSYS);
    Env::get().close(descriptor);
  });
  std::vector<size_t> numbers;
  for (size_t number = 0; number < paths.size(); ++number)
    if (!is_available[number]) numbers.push_back(number);
  return numbers;
}

Range range_of(int64_t start, int64_t count, int64_t stride) {
  require(start >= 0 && count > 0 && stride > 0, "a range is empty or negative");
  return Range::hyperslab(start, stride, count, 1);
}

// `across` has the start, count and stride of each block on each axis, after the first if `rows` is given.
Selection selection_across(const std::optional<Range>& rows, const Blocks& across) {
  std::vector<uint64_t> corners;
  Slab slab;
  for (size_t block = 0; block < across.shape(0); ++block) {
    slab = rows ? Slab(1, *rows) : Slab();
    for (size_t a = 0; a < across.shape(1); ++a)
      slab.push_back(range_of(across(block, a, 0), across(block, a, 1), across(block, a, 2)));
    if (across.shape(0) == 1) return Selection(slab);
    for (const Range& range : slab) corners.push_back(range.start);
    for (const Range& range : slab) {
      require(range.stride == 1, "one of several blocks has a stride");
      corners.push_back(range.start + range.length - 1);
    }
  }
  std::optional<Selection> blocks = Selection::blocks(slab.size(), std::move(corners));
  if (!blocks) throw std::invalid_argument("the blocks are out of order");
  return std::move(*blocks);
}

void read_steps(OpenArchive& archive, const Table& steps, const Blocks& across, uint64_t element_bytes,
                const PackedOutput& to, int held, const nb::dict& readers,
                const OpenArchive::ReadByCaller& read_by_caller) {
  const bool has_rows = !archive.has_new_axis();
  require(steps.shape(0) > 0 && steps.shape(1) == (has_rows ? 4 : 1) && across.shape(0) > 0 &&
              across.shape(1) + (has_rows ? 1 : 0) > 0 && across.shape(2) == 3,
          "the selection has the wrong shape");
  std::vector<Part> parts(steps.shape(0));
  std::vector<size_t> numbers;
  std::deque<Selection> selections;
  uint64_t offset = 0;
  for (size_t i = 0; i < steps.shape(0); ++i) {
    const int64_t* row = &steps(i, 0);
    require(static_cast<size_t>(row[0]) < archive.steps(), "there is no such step");
    const bool as_before = i > 0 && (!has_rows || std::equal(row + 1, row + 4, row - 3));
    const auto rows = has_rows ? std::optional(range_of(row[1], row[2], row[3])) : std::nullopt;
    if (!as_before) selections.push_back(selection_across(rows, across));
    numbers.push_back(row[0]);
    parts[i].selection = &selections.back();
    parts[i].to = span_of(to).data() + offset;
    offset += selections.back().elements() * element_bytes;
  }
  require(offset == to.size(), "the buffer has the wrong size");
  OpenArchive::Readers by_step;
  for (const auto [step, reader] : readers) by_step[nb::cast<size_t>(step)] = reader.ptr();
  {
    const nb::gil_scoped_release unlocked;
    archive.read(parts, numbers, element_bytes, held, by_step, [&](size_t part) {
      if (by_step.empty() || !python().has_raised()) read_by_caller(part);
    });
  }
  if (PyErr_Occurred() != nullptr) throw nb::python_error();  // a reader has met the program's own
}

}  // namespace

void bind_archives(nb::module_& m) {
  m.def("identities", &identities, "paths"_a,
        "The inode, size, mtime and ctime of each file, as 64-bit integers; zeros for "
        "one that cannot be found. Null bytes separate the paths.");
  m.def("unavailable", &unavailable, "paths"_a, "try_locks"_a,
        "The numbers of the files that cannot be opened, that this process has open for writing, or that "
        "someone has locked as HDF5's writers do.");
  m.def(
      "has_posix_lock",
      [](int descriptor, uint64_t inode) { return PosixLocks(descriptor).has_any_on(inode); }, "descriptor"_a,
      "inode"_a, "Whether this process has one on the file.");
  nb::class_<OpenArchive>(m, "OpenArchive")
      .def(
          "__init__",
          [](OpenArchive* self, ReadPath& path, uint64_t number, bool new_axis, const nb::bytes& datasets,
             const nb::bytes& paths) {
            new (self) OpenArchive(path, number, new_axis, wire::decode<pb::Datasets>(view(datasets)).encoded,
                                   paths_in(paths));
          },
          "path"_a, "number"_a, "new_axis"_a, "datasets"_a, "paths"_a, nb::keep_alive<1, 2>())
      .def("read", &read_steps, "steps"_a, "across"_a, "element_bytes"_a, "to"_a.noconvert(), "held"_a,
           "readers"_a, "read_by_caller"_a,
           "A row of `steps` is a step's number and, unless time is a new axis, the start, count and stride "
           "on its first axis. `across` has those three for each block and each other axis.");
}

}  // namespace sds
