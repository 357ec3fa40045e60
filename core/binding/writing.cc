#include "core/binding/common.h"
#include "core/src/formats/replica_finisher.h"
#include "core/src/formats/replica_writer.h"

namespace sds {

void bind_writing(nb::module_& m) {
  using Bounds = nb::ndarray<const uint64_t, nb::shape<-1, 3>, nb::c_contig, nb::device::cpu>;
  const WriterOptions defaults;
  m.attr("MAX_TILE_BYTES") = kMaxTileBytes;
  m.attr("INDEX_RECORD_BYTES") = sizeof(IndexRecord);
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
  m.def(
      "finish_replica",
      [](const Path& folder, const nb::bytes& manifest, const Sizes& subfiles, const Sizes& numbers) {
        finish_replica(folder, view(manifest), subfiles, numbers);
      },
      "folder"_a, "manifest"_a, "subfiles_by_rank"_a, "numbers"_a = Sizes());
  nb::class_<ReplicaWriter>(m, "ReplicaWriter")
      .def(
          "__init__",
          [](ReplicaWriter* self, const Replica& replica, uint32_t rank, size_t threads, double speed,
             uint64_t subfile_bytes) {
            new (self) ReplicaWriter(replica, {rank, threads, speed, subfile_bytes});
          },
          "replica"_a, "rank"_a = defaults.rank, "threads"_a = defaults.threads,
          "storage_bytes_per_second"_a = defaults.storage_bytes_per_second,
          "subfile_bytes"_a = defaults.subfile_bytes)
      .def(
          "write",
          [](ReplicaWriter& self, const Sizes& start, const Sizes& size, const PackedInput& data,
             uint64_t field, const std::optional<Bounds>& bounds) {
            const auto* first = bounds ? reinterpret_cast<const TileBounds*>(bounds->data()) : nullptr;
            self.write({dims_of(start), dims_of(size)}, field, span_of(data),
                       {first, bounds ? bounds->shape(0) : 0});
          },
          "start"_a, "size"_a, "data"_a.noconvert(), "field"_a = 0, "bounds"_a = nb::none(), Unlocked())
      .def(
          "place_in",
          [](ReplicaWriter& self, const Corners& stretch) { return self.place_in(box_of(stretch)); },
          "stretch"_a)
      .def("rest", &ReplicaWriter::rest, Unlocked())
      .def("close", &ReplicaWriter::close, Unlocked())
      .def_prop_ro("decode_seconds", &ReplicaWriter::decode_seconds);
  m.def("is_noise", &is_noise, "histogram"_a);
  m.def("hybrid_read_seconds", &hybrid_read_seconds, "stored_share"_a, "decode_seconds_per_byte"_a,
        "storage_bytes_per_second"_a);
}

}  // namespace sds
