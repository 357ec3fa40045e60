// Reads an original with no route and no trace, for jobs and for the server.
#include "core/binding/common.h"
#include "core/src/codecs/selector.h"
#include "core/src/cost/direct_reads.h"
#include "core/src/formats/wire.h"
#include "core/src/original/block_reader.h"

namespace sds {
namespace {

// It keeps no chunks. The descriptor has to stay open.
class DirectReader {
 public:
  DirectReader(const nb::bytes& variable, int descriptor) : descriptor_(descriptor) {
    const std::optional<Array> array = decode_stored_variable(view(variable));
    require_format(array && can_undo(array->storage->filters) &&
                   (array->chunk.empty() || product(array->chunk) <= kMaxTileBytes / array->element_bytes));
    stored_ = std::make_shared<const StoredArray>(StoredArray{
        *array, read_data_layout(File::borrow(descriptor), *array), std::make_shared<MetadataCache>(), 0});
    require_format(stored_->layout.address != kNoAddress);
  }

  void read(const Hyperslab& hyperslab, const PackedOutput& to) {
    const Array& array = stored_->array;
    const Selection selection = selection_of(hyperslab, array.whole());
    const Target whole = Target::whole(array.element_bytes);
    require(to.size() == selection.elements() * whole.bytes, "the buffer has the wrong size");
    const Tiling tiling = tiling_of(array, array.filters.empty() ? useful_tile_bytes(array, selection) : 0);
    SourceStore store(stored_, tiling, File::borrow(descriptor_));
    pipeline_.read(store, selection, {&whole, 1}, span_of(to).data());
  }

 private:
  int descriptor_;
  std::shared_ptr<const StoredArray> stored_;
  Pipeline pipeline_;
};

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
          [](BlockReader* self, const nb::bytes& dataset, int descriptor, uint64_t replica, size_t threads) {
            const Array array{decode_dataset(view(dataset))};
            const nb::gil_scoped_release unlocked;
            new (self) BlockReader(array, descriptor, replica, threads);
          },
          "dataset"_a, "descriptor"_a, "replica"_a, "threads"_a)
      .def(
          "read",
          [](BlockReader& self, const Corners& box, const PackedOutput& to) {
            self.read(box_of(box), span_of(to));
          },
          "box"_a, "to"_a.noconvert(), Unlocked())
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
  return {selected.stored_share * varied_bytes / bytes,
          selected.decode_seconds_per_byte * varied_bytes / bytes};
}

}  // namespace

void bind_sources(nb::module_& m) {
  bind_block_reader(m);
  nb::class_<DirectReader>(m, "DirectReader", "Raises DamagedError for whatever it has to leave to HDF5.")
      .def(nb::init<const nb::bytes&, int>(), "variable"_a, "descriptor"_a)
      .def("read", &DirectReader::read, "hyperslab"_a, "to"_a.noconvert(), Unlocked());
  m.def("try_codec", &try_codec, "tiles"_a, "codec"_a, "storage_bytes_per_second"_a,
        "The share of their bytes that is stored, and the seconds of decoding one.");
}

}  // namespace sds
