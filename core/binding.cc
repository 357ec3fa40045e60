// sds.core.native: the core, for Python. Messages cross as their encoded bytes.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <system_error>

#include "core/src/copy.h"
#include "core/src/replica_reader.h"
#include "core/src/replica_writer.h"
#include "core/src/seal.h"
#include "core/src/transpose.h"

namespace nb = nanobind;
using namespace nb::literals;

namespace sds {
namespace {

using Path = std::filesystem::path;
using Sizes = std::vector<uint64_t>;
using Hyperslab = std::vector<std::array<uint64_t, 4>>;  // start, stride, count and block of each axis
using Input = nb::ndarray<const uint8_t, nb::device::cpu>;
using Output = nb::ndarray<uint8_t, nb::device::cpu>;
using PackedInput = nb::ndarray<const uint8_t, nb::c_contig, nb::device::cpu>;
using PackedOutput = nb::ndarray<uint8_t, nb::c_contig, nb::device::cpu>;
using Unlocked = nb::call_guard<nb::gil_scoped_release>;

std::string_view view(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }
nb::bytes bytes_of(std::string_view text) { return nb::bytes(text.data(), text.size()); }

void require(bool condition, const char* complaint) {
  if (!condition) throw std::invalid_argument(complaint);
}

Dims dims_of(const Sizes& sizes) {
  Dims dims;
  for (uint64_t size : sizes) dims.push_back(size);
  return dims;
}

Selection selection_of(const Hyperslab& hyperslab, const Box& within) {
  require(hyperslab.size() == within.size.size(), "the selection has the wrong rank");
  Slab slab;
  for (const auto& [start, stride, count, block] : hyperslab) {
    require(count > 0 && block > 0 && (count == 1 || stride >= block),
            "the selection is empty or overlaps itself");
    slab.push_back(Range::hyperslab(start, stride, count, block));
  }
  Selection selection(slab);
  require(within.contains(selection.bounds()), "the selection is out of bounds");
  return selection;
}

void copy_array(const Input& from, const Output& to) {
  require(from.ndim() > 0 && from.ndim() == to.ndim(), "the arrays differ in rank");
  CopyAxes axes;
  for (size_t a = 0; a < from.ndim(); ++a) {
    require(from.shape(a) == to.shape(a) && from.stride(a) >= 0 && to.stride(a) >= 0,
            "the arrays differ in shape");
    axes.push_back(
        {from.shape(a), static_cast<uint64_t>(from.stride(a)), static_cast<uint64_t>(to.stride(a))});
  }
  if (from.size() == 0) return;
  copy_strided(reinterpret_cast<const std::byte*>(from.data()), reinterpret_cast<std::byte*>(to.data()), axes,
               1);
}

void bind_storage(nb::module_& m) {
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
      "finish_replica",
      [](const Path& folder, const nb::bytes& manifest) { finish_replica(folder, view(manifest)); },
      "folder"_a, "manifest"_a);

  nb::class_<ReplicaWriter>(m, "ReplicaWriter")
      .def(
          "__init__",
          [](ReplicaWriter* self, const Path& folder, const nb::bytes& manifest, uint32_t subfile) {
            new (self) ReplicaWriter(folder, decode_manifest(view(manifest)), subfile);
          },
          "folder"_a, "manifest"_a, "subfile"_a)
      .def(
          "write",
          [](ReplicaWriter& self, const Sizes& start, const Sizes& size, const PackedInput& data) {
            self.write({dims_of(start), dims_of(size)},
                       {reinterpret_cast<const std::byte*>(data.data()), data.size()});
          },
          "start"_a, "size"_a, "data"_a.noconvert(), Unlocked());

  nb::class_<Replica>(m, "Replica")
      .def(
          "__init__", [](Replica* self, const Path& folder) { new (self) Replica(Replica::open(folder)); },
          "folder"_a);
  nb::class_<ReplicaReader>(m, "ReplicaReader")
      .def(nb::init<>())
      .def("set_cache_limit", &ReplicaReader::set_cache_limit, "limit"_a)
      .def("prepare", &ReplicaReader::prepare, "replica"_a)
      .def_prop_ro("tiles_loaded", &ReplicaReader::tiles_loaded)
      .def(
          "read",
          [](ReplicaReader& self, const Replica& replica, const Hyperslab& hyperslab,
             const PackedOutput& to) {
            const Selection selection = selection_of(hyperslab, replica.manifest.layout.region);
            require(to.size() == selection.elements() * replica.grid.element_bytes(),
                    "the buffer has the wrong size");
            self.read(replica, selection, reinterpret_cast<std::byte*>(to.data()));
          },
          "replica"_a, "hyperslab"_a, "to"_a.noconvert());
}

void bind_geometry(nb::module_& m) {
  m.attr("MAX_TILE_BYTES") = kMaxTileBytes;
  m.attr("INDEX_RECORD_BYTES") = sizeof(IndexRecord);
  m.def("copy_array", &copy_array, "source"_a.noconvert(), "target"_a.noconvert(), Unlocked(),
        "target[...] = source, by the SIMD kernels. The last axis holds the bytes of one element.");
  m.def("simd_target", &simd_target);
  m.def(
      "storage_keys",
      [](const nb::bytes& dataset_message, const nb::bytes& layout, const std::vector<Sizes>& positions) {
        const Dataset dataset = decode_dataset(view(dataset_message));
        const TileGrid grid(decode_layout(view(layout), dataset), dataset.element_bytes);
        Sizes keys;
        for (const Sizes& position : positions) {
          require(position.size() == dataset.shape.size(), "a position has the wrong rank");
          keys.push_back(grid.storage_key(dims_of(position)));
        }
        return keys;
      },
      "dataset"_a, "layout"_a, "positions"_a,
      "Tiles at these grid positions are stored in ascending order of the keys.");
}

// A dataset's patterns, decoded once, to be costed under many layouts.
class Workload {
 public:
  Workload(const nb::bytes& dataset, const std::vector<nb::bytes>& patterns,
           const std::vector<double>& coefficients, const nb::bytes& source_striping,
           const nb::bytes& replica_striping, uint64_t tile_cache_bytes)
      : dataset_(decode_dataset(view(dataset))),
        source_striping_(decode_striping(view(source_striping))),
        replica_striping_(decode_striping(view(replica_striping))),
        tile_cache_bytes_(tile_cache_bytes) {
    std::copy_n(coefficients.begin(), std::min<size_t>(coefficients.size(), pb::kFeatureCount),
                coefficients_.values.begin());
    for (const nb::bytes& pattern : patterns) patterns_.push_back(decode_pattern(view(pattern), dataset_));
    for (const Pattern& pattern : patterns_)
      original_.push_back(predict(coefficients_, pattern_features(original(), pattern)));
  }

  std::vector<std::array<double, 3>> original_seconds() const {
    std::vector<std::array<double, 3>> result;
    for (const Seconds& seconds : original_) result.push_back({seconds.storage, seconds.fetch, seconds.call});
    return result;
  }

  std::vector<double> replica_seconds(const Sizes& order, const Sizes& tile, uint32_t tile_order,
                                      const Sizes& start, const Sizes& size, bool as_routed) const {
    const Layout layout{
        dims_of(order), dims_of(tile), pb::TileOrder{tile_order}, {dims_of(start), dims_of(size)}};
    check_layout(layout, dataset_);
    std::vector<double> result(patterns_.size(), HUGE_VAL);
    for (size_t i = 0; i < patterns_.size(); ++i) {
      if (!layout.region.contains(patterns_[i].bounds())) continue;
      const Placement placement{dataset_, &layout, replica_striping_, tile_cache_bytes_};
      const Seconds seconds = predict(coefficients_, pattern_features(placement, patterns_[i]));
      if (!as_routed || is_better(seconds, original_[i])) result[i] = seconds.cold();
    }
    return result;
  }

 private:
  Placement original() const { return {dataset_, nullptr, source_striping_, dataset_.chunk_cache_bytes}; }

  Dataset dataset_;
  Striping source_striping_;
  Striping replica_striping_;
  uint64_t tile_cache_bytes_;
  Features coefficients_;
  std::vector<Pattern> patterns_;
  std::vector<Seconds> original_;
};

std::vector<double> read_features(const nb::bytes& dataset_message,
                                  const std::optional<nb::bytes>& layout_message, const Hyperslab& hyperslab,
                                  const nb::bytes& striping, uint64_t processes, bool collective, bool warm) {
  const Dataset dataset = decode_dataset(view(dataset_message));
  std::optional<Layout> layout;
  if (layout_message) layout = decode_layout(view(*layout_message), dataset);
  Access access = Access::of(selection_of(hyperslab, layout ? layout->region : dataset.whole()));
  access.processes = processes;
  access.collective = collective;
  const Placement placement{dataset, layout ? &*layout : nullptr, decode_striping(view(striping)),
                            dataset.chunk_cache_bytes};
  Features features = read_cost(placement, access).features;
  if (warm) features.scale(Tier::kStorage, 0);
  return {features.values.begin(), features.values.end()};
}

Runs runs_of(uint64_t offset, uint64_t bytes, const std::vector<std::pair<uint64_t, uint64_t>>& loops) {
  Runs runs;
  runs.offset = offset;
  runs.bytes = bytes;
  for (const auto& [count, stride] : loops) runs.repeat(count, stride);
  return runs;
}

void bind_cost(nb::module_& m) {
  m.def("read_features", &read_features, "dataset"_a, "layout"_a.none(), "hyperslab"_a,
        "striping"_a = nb::bytes(""), "processes"_a = 1, "collective"_a = false, "warm"_a = false,
        "The features of one read from a replica or, with no layout, from the original.");
  m.def(
      "block_depth",
      [](uint64_t offset, uint64_t bytes, const std::vector<std::pair<uint64_t, uint64_t>>& loops,
         const nb::bytes& striping) {
        return block_depth(runs_of(offset, bytes, loops), decode_striping(view(striping)));
      },
      "offset"_a, "length"_a, "loops"_a, "striping"_a,
      "Of a run that (count, stride) loops repeat, innermost first.");
  m.def(
      "concurrency",
      [](uint64_t offset, uint64_t bytes, const std::vector<std::pair<uint64_t, uint64_t>>& loops,
         const nb::bytes& striping) {
        return concurrency(runs_of(offset, bytes, loops), decode_striping(view(striping)));
      },
      "offset"_a, "length"_a, "loops"_a, "striping"_a);
  m.def(
      "pattern_key",
      [](const std::vector<std::array<uint64_t, 3>>& axes) {
        Slab slab;
        for (const auto& [length, stride, block] : axes) slab.push_back({0, length, stride, block, 0});
        return pattern_key(slab, 1);
      },
      "axes"_a, "Of a hyperslab with this length, stride and block on each axis.");
  m.def(
      "check_activity",
      [](const nb::bytes& dataset_message, const std::vector<nb::bytes>& patterns) {
        const Dataset dataset = decode_dataset(view(dataset_message));
        for (const nb::bytes& pattern : patterns) decode_pattern(view(pattern), dataset);
      },
      "dataset"_a, "patterns"_a, "Raises DamagedError unless the patterns can be costed.");
  nb::class_<Workload>(m, "Workload")
      .def(nb::init<const nb::bytes&, const std::vector<nb::bytes>&, const std::vector<double>&,
                    const nb::bytes&, const nb::bytes&, uint64_t>(),
           "dataset"_a, "patterns"_a, "coefficients"_a, "source_striping"_a, "replica_striping"_a,
           "tile_cache_bytes"_a)
      .def("original_seconds", &Workload::original_seconds,
           "Of each pattern's mean read: storage, fetch and call.")
      .def("replica_seconds", &Workload::replica_seconds, "order"_a, "tile"_a, "tile_order"_a, "start"_a,
           "size"_a, "as_routed"_a,
           "Of each pattern's mean read. Infinite outside the region and, as routed, where the engine would "
           "decline.");
}

void translate_system_error(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const std::system_error& error) {
    const nb::object arguments = nb::make_tuple(error.code().value(), error.code().message());
    PyErr_SetObject(PyExc_OSError, arguments.ptr());
  }
}

}  // namespace
}  // namespace sds

NB_MODULE(native, m) {  // NOLINT(performance-unnecessary-value-param)
  const nb::exception<sds::Damaged> damaged(m, "DamagedError");
  nb::register_exception_translator(sds::translate_system_error);
  sds::bind_storage(m);
  sds::bind_geometry(m);
  sds::bind_cost(m);
}
