#include "core/src/formats/replica_writer.h"

#include <cstring>
#include <numeric>

#include "core/src/kernels/copy.h"
#include "core/src/os/threads.h"

namespace sds {
namespace {

constexpr size_t kBatchBytes = 1 << 20;
constexpr size_t kRecordsAtOnce = 1 << 13;
constexpr uint64_t kBytesPerChoice = 256 << 20;

// Pairs of storage key and tile number.
std::vector<std::pair<uint64_t, uint64_t>> tiles_in_storage_order(const TileGrid& grid, const Box& block) {
  const Box cover = grid.cover(block);
  std::vector<std::pair<uint64_t, uint64_t>> tiles;
  tiles.reserve(product(cover.size));
  Dims position = cover.start;
  do {
    tiles.emplace_back(grid.storage_key(position), grid.number(position));
  } while (advance(position, cover, grid.layout().order));
  std::sort(tiles.begin(), tiles.end());
  return tiles;
}

}  // namespace

// One field of a block, as tiles in storage order.
class ReplicaWriter::Block {
 public:
  Block(const Replica& replica, const Box& box, uint64_t field, std::span<const std::byte> data)
      : field(field), data(data), replica_(replica), box_(box) {
    const Layout& layout = replica.manifest.layout;
    if (box.start.size() != layout.order.size() || box.size.size() != layout.order.size() || data.empty() ||
        !layout.region.contains(box) || field >= replica.fields.size() ||
        data.size() != product(box.size) * element_bytes()) {
      throw std::invalid_argument("a block does not fit the region or its data");
    }
    tiles_ = tiles_in_storage_order(replica.grid, box);
  }

  size_t tiles() const { return tiles_.size(); }
  uint64_t record(size_t position) const {
    return field * replica_.tiles_per_field + tiles_[position].second;
  }

  Box tile(size_t position) const { return replica_.grid.box(tiles_[position].second); }
  Box part_of(const Box& tile) const { return tile.intersection(box_); }
  uint64_t bytes_of(const Box& part) const { return product(part.size) * element_bytes(); }

  Lanes pack(const Box& part, std::byte* to) const {
    const Dims& order = replica_.manifest.layout.order;
    const Dims block_strides = packed_strides(box_.size, order, element_bytes());
    const Dims part_strides = packed_strides(part.size, order, element_bytes());
    const std::byte* corner = data.data();
    CopyAxes axes;
    for (size_t a = 0; a < order.size(); ++a) {
      corner += (part.start[a] - box_.start[a]) * block_strides[a];
      axes.push_back({part.size[a], block_strides[a], part_strides[a]});
    }
    copy_strided(corner, to, axes, element_bytes());
    return {part.size, order, element_bytes()};
  }

  const uint64_t field;
  const std::span<const std::byte> data;

 private:
  uint64_t element_bytes() const { return replica_.fields[field].bytes; }

  const Replica& replica_;
  const Box& box_;
  std::vector<std::pair<uint64_t, uint64_t>> tiles_;
};

ReplicaWriter::ReplicaWriter(Replica replica, const WriterOptions& options)
    : replica_(std::move(replica)),
      options_(options),
      choices_(replica_.fields.size()),
      workers_(replica_.manifest.layout.codec == pb::Codec::NONE ? 1 : useful_threads(options.threads)),
      subfiles_(replica_.folder, options.rank, options.subfile_bytes) {}

// The sample is spread over the block. Constant tiles say nothing about the others.
const Selected& ReplicaWriter::choose(const Block& block) {
  Choice& choice = choices_[block.field];
  const pb::Codec codec = replica_.manifest.layout.codec;
  if (codec != pb::Codec::NONE && choice.bytes_left == 0) {
    std::vector<SampleTile> sample;
    std::vector<std::byte> data;
    size_t step = block.tiles() * 0.618 + 1;  // visits each tile once, and any first few are far apart
    while (std::gcd(step, block.tiles()) != 1) ++step;
    for (uint64_t i = 0, lanes_taken = 0; i < block.tiles() && lanes_taken < kSampleLanes; ++i) {
      const Box part = block.part_of(block.tile(i * step % block.tiles()));
      data.resize(block.bytes_of(part));
      const Lanes lanes = block.pack(part, data.data());
      if (constant_lane(lanes, data.data())) continue;
      sample.push_back({lanes, data});
      lanes_taken += lanes.count;
    }
    if (!sample.empty())
      choice = {select_encoding(sample, codec, options_.storage_bytes_per_second), kBytesPerChoice};
  }
  choice.bytes_left -= std::min<uint64_t>(choice.bytes_left, block.data.size());
  return choice.selected;
}

uint64_t ReplicaWriter::place_in(const Box& stretch) {
  const Layout& layout = replica_.manifest.layout;
  if (!layout.has_predictable_places() || stretch.size.size() != layout.order.size() ||
      !layout.region.contains(stretch)) {
    throw std::invalid_argument("these tiles have no final places");
  }
  const TileGrid& grid = replica_.grid;
  const uint64_t first = grid.bytes_before(grid.box(grid.number(grid.cover(stretch).start)));
  stretch_ = {first, product(stretch.size) * grid.element_bytes()};
  return first;
}

// A whole tile, in place.
void ReplicaWriter::encode(const Lanes& lanes, const Encoding& encoding, Worker& worker, std::byte* data,
                           SubfileWriter::Piece& piece) const {
  const bool compressing = replica_.manifest.layout.codec != pb::Codec::NONE;
  if (const auto value = compressing ? constant_lane(lanes, data) : std::nullopt) {
    piece.record.offset = *value;
    piece.record.flags = Encoding{.storage = TileForm::kConstant, .predictor = {}}.flags();
    piece.bytes = 0;
  } else if (worker.encoder.encode(encoding, lanes, data, worker.encoded)) {
    piece.record.flags = encoding.flags();
    piece.bytes = worker.encoded.size();
    std::memcpy(data, worker.encoded.data(), piece.bytes);
  }
  piece.ends_tile = true;
  piece.record.length = piece.bytes;
  piece.record.tile_checksum = checksum(data, piece.bytes);
}

void ReplicaWriter::continue_tile(const Box& tile, const Box& part, const std::byte* data,
                                  SubfileWriter::Piece& piece) {
  if (!stretch_) throw std::invalid_argument("a block is not made of whole tiles");
  const uint64_t element_bytes = replica_.grid.element_bytes();
  const Dims strides = packed_strides(tile.size, replica_.manifest.layout.order, element_bytes);
  uint64_t first = 0;
  uint64_t span = element_bytes;
  for (size_t a = 0; a < strides.size(); ++a) {
    first += (part.start[a] - tile.start[a]) * strides[a];
    span += (part.size[a] - 1) * strides[a];
  }
  BegunTile& begun = begun_[piece.record.tile];
  if (first != begun.bytes || span != piece.bytes)
    throw std::invalid_argument("a block does not continue a tile");
  piece.place += first;
  begun.checksum.add(data, piece.bytes);
  begun.bytes += piece.bytes;
  piece.ends_tile = begun.bytes == product(tile.size) * element_bytes;
  if (!piece.ends_tile) return;
  piece.record.length = begun.bytes;
  piece.record.tile_checksum = begun.checksum.value();
  begun_.erase(piece.record.tile);
}

void ReplicaWriter::write(const Box& box, uint64_t field, std::span<const std::byte> data,
                          std::span<const TileBounds> bounds) {
  const Block block(replica_, box, field, data);
  if (!bounds.empty() && bounds.size() != block.tiles())
    throw std::invalid_argument("bounds do not fit the tiles");
  const Selected& selected = choose(block);
  decode_seconds_ += selected.decode_seconds_per_byte * data.size();
  for (size_t first = 0; first < block.tiles();) {
    SubfileWriter::Batch& batch = subfiles_.batch();
    batch.stretch = stretch_;
    batch.pieces.clear();
    uint64_t bytes = 0;
    for (size_t count = 0; first + count < block.tiles() && count < kRecordsAtOnce; ++count) {
      const Box tile = block.tile(first + count);
      const uint64_t more = block.bytes_of(block.part_of(tile));
      if (bytes + more > kBatchBytes && count >= workers_.size()) break;
      const uint64_t place = stretch_ ? replica_.grid.bytes_before(tile) - stretch_->first : 0;
      if (stretch_ && place >= stretch_->bytes) throw std::invalid_argument("a tile is outside the stretch");
      batch.pieces.push_back({bytes, more, place, false, {.tile = block.record(first + count)}});
      bytes += more;
    }
    batch.data = batch.buffer.reserve(bytes);
    run_on_threads(batch.pieces.size(), workers_.size(), [&](size_t thread, size_t i) {
      SubfileWriter::Piece& piece = batch.pieces[i];
      const Box tile = block.tile(first + i);
      const Box part = block.part_of(tile);
      std::byte* packed = batch.data + piece.slot;
      const Lanes lanes = block.pack(part, packed);
      part.size == tile.size ? encode(lanes, selected.encoding, workers_[thread], packed, piece)
                             : continue_tile(tile, part, packed, piece);
      if (bounds.empty()) return;
      piece.record.minimum = bounds[first + i].minimum;
      piece.record.maximum = bounds[first + i].maximum;
      piece.record.flags |= bounds[first + i].flags;
    });
    first += batch.pieces.size();
    subfiles_.submit();
  }
}

}  // namespace sds
