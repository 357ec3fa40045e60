// Reads an original with no route and no trace, for jobs and for the server.
#include "core/binding/common.h"
#include "core/src/codecs/selector.h"
#include "core/src/cost/direct_reads.h"
#include "core/src/original/source_store.h"
#include "core/src/tiles/pipeline.h"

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
  nb::class_<DirectReader>(m, "DirectReader", "Raises DamagedError for whatever it has to leave to HDF5.")
      .def(nb::init<const nb::bytes&, int>(), "variable"_a, "descriptor"_a)
      .def("read", &DirectReader::read, "hyperslab"_a, "to"_a.noconvert(), Unlocked());
  m.def("try_codec", &try_codec, "tiles"_a, "codec"_a, "storage_bytes_per_second"_a,
        "The share of their bytes that is stored, and the seconds of decoding one.");
}

}  // namespace sds
