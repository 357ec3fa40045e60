// Reads an original with no route and no trace, for jobs and for the server.
#include "core/binding/common.h"
#include "core/src/codecs/selector.h"
#include "core/src/formats/wire.h"
#include "core/src/original/block_reader.h"

namespace sds {
namespace {

// The numbers of the cells, and their hashes.
std::pair<nb::bytes, nb::bytes> hash_cells(const BlockReader& reader, const Corners& part,
                                           const Corners& whole) {
  require(box_of(whole).contains(box_of(part)), "a part lies outside the whole");
  BlockReader::Hashed hashed;
  {
    const nb::gil_scoped_release unlocked;
    hashed = reader.hash(box_of(part), box_of(whole));
  }
  return {nb::bytes(hashed.numbers.data(), hashed.numbers.size() * sizeof(uint64_t)),
          nb::bytes(hashed.hashes.data(), hashed.hashes.size() * sizeof(StrongHash))};
}

void bind_block_reader(nb::module_& m) {
  m.def(
      "cell_shape",
      [](const nb::bytes& dataset) {
        const Dims cell = cells_of({decode_dataset(view(dataset))}).grid.layout().tile;
        return Sizes(cell.begin(), cell.end());
      },
      "dataset"_a, "Of what is hashed as one: a chunk, or a stretch of unfiltered data.");
  nb::class_<BlockReader>(m, "BlockReader", "Raises DamagedError for whatever it has to leave to HDF5.")
      .def(
          "__init__",
          [](BlockReader* self, const nb::bytes& dataset, const Storage& storage, uint64_t replica,
             size_t threads) {
            const StoredArray array{decode_dataset(view(dataset))};
            const nb::gil_scoped_release unlocked;
            new (self) BlockReader(array, storage, replica, threads);
          },
          "dataset"_a, "storage"_a, "replica"_a = 0, "threads"_a = SIZE_MAX, nb::keep_alive<1, 3>())
      .def(
          "read",
          [](BlockReader& self, const Hyperslab& hyperslab, const PackedOutput& to) {
            self.read(selection_of(hyperslab, self.array().whole()), span_of(to));
          },
          "hyperslab"_a, "to"_a.noconvert(), Unlocked())
      .def(
          "start_reading",
          [](const BlockReader& self, const Hyperslab& hyperslab) {
            self.start_reading(selection_of(hyperslab, self.array().whole()));
          },
          "hyperslab"_a, Unlocked())
      .def("hash", &hash_cells, "part"_a, "whole"_a)
      .def(
          "describe",
          [](const BlockReader& self, const Corners& whole) {
            return bytes_of(wire::encode(self.describe(box_of(whole))));
          },
          "whole"_a);
}

// A constant tile takes no space.
std::pair<double, double> try_codec(const std::vector<PackedInput>& tiles, uint32_t codec,
                                    double storage_bytes_per_second) {
  require(codec > 0 && codec < pb::kCodecCount, "there is no such codec");
  std::vector<SampleTile> sample;
  double bytes = 0;
  double varied_bytes = 0;
  for (const PackedInput& tile : tiles) {
    require(tile.ndim() > 1 && tile.size() > 0, "a tile needs a last axis of bytes");
    const Dims size = dims_of({tile.shape_ptr(), tile.shape_ptr() + tile.ndim() - 1});
    const Lanes lanes(size, source_order(size.size()), tile.shape(size.size()));
    const std::span<const std::byte> data = span_of(tile);
    bytes += data.size();
    if (constant_lane(lanes, data.data())) continue;
    varied_bytes += data.size();
    sample.push_back({lanes, {data.begin(), data.end()}});
  }
  if (sample.empty()) return {0, 0};
  const Selected selected = select_encoding(sample, pb::Codec{codec}, storage_bytes_per_second);
  return {std::max(selected.stored_share, selected.largest_share) * varied_bytes / bytes,
          selected.decode_seconds_per_byte * varied_bytes / bytes};
}

}  // namespace

void bind_sources(nb::module_& m) {
  bind_block_reader(m);
  m.def("try_codec", &try_codec, "tiles"_a, "codec"_a, "storage_bytes_per_second"_a,
        "The share of their bytes that may be stored, and the seconds of decoding one.");
}

}  // namespace sds
