#include "core/src/formats/replica_writer.h"

#include <numeric>

#include "core/src/formats/seal.h"
#include "core/src/kernels/copy.h"
#include "core/src/os/threads.h"

namespace sds {
namespace {

constexpr size_t kBatchBytes = 1 << 20;
constexpr size_t kRecordsAtOnce = 1 << 14;
constexpr uint64_t kBytesPerChoice = 256 << 20;

std::string records_path(const std::string& folder, uint64_t rank) {
  return folder + "/records." + std::to_string(rank);
}

std::string unnumbered_path(const std::string& folder, uint64_t rank, uint64_t subfile) {
  return folder + "/" + subfile_name(rank) + "." + std::to_string(subfile);
}

std::byte* bytes_of(IndexRecord* records) { return reinterpret_cast<std::byte*>(records); }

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

void place_records(const File& from, uint64_t replica, uint64_t first_subfile, const File& index) {
  const uint64_t total = from.size_at_open() / sizeof(IndexRecord);
  std::vector<IndexRecord> records;
  for (uint64_t done = 0; done < total; done += records.size()) {
    records.resize(std::min<uint64_t>(kRecordsAtOnce, total - done));
    from.read(done * sizeof(IndexRecord), bytes_of(records.data()), records.size() * sizeof(IndexRecord));
    for (IndexRecord& record : records) {
      record.subfile += first_subfile;
      record.record_checksum = record.expected_checksum(replica);
    }
    std::sort(records.begin(), records.end(), [](auto& a, auto& b) { return a.tile < b.tile; });
    for (size_t first = 0, last = 1; first < records.size(); first = last++) {
      while (last < records.size() && records[last].tile == records[last - 1].tile + 1) ++last;
      index.write(records[first].tile * sizeof(IndexRecord), bytes_of(&records[first]),
                  (last - first) * sizeof(IndexRecord));
    }
  }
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

  Lanes pack(size_t position, std::vector<std::byte>& to) const {
    const Dims& order = replica_.manifest.layout.order;
    const Box tile = replica_.grid.box(tiles_[position].second);
    if (!box_.contains(tile)) throw std::invalid_argument("a block is not made of whole tiles");
    const Dims block_strides = packed_strides(box_.size, order, element_bytes());
    const Dims tile_strides = packed_strides(tile.size, order, element_bytes());
    const std::byte* corner = data.data();
    CopyAxes axes;
    for (size_t a = 0; a < order.size(); ++a) {
      corner += (tile.start[a] - box_.start[a]) * block_strides[a];
      axes.push_back({tile.size[a], block_strides[a], tile_strides[a]});
    }
    to.resize(product(tile.size) * element_bytes());
    copy_strided(corner, to.data(), axes, element_bytes());
    return {tile.size, order, element_bytes()};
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
      records_(File::create(records_path(replica_.folder, options.rank))) {}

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
      const Lanes lanes = block.pack(i * step % block.tiles(), data);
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

void ReplicaWriter::prepare(const Block& block, size_t position, const Encoding& encoding, Worker& worker,
                            Tile& tile) const {
  const Lanes lanes = block.pack(position, tile.stored);
  tile.record = {};
  tile.record.tile = block.record(position);
  const bool compressing = replica_.manifest.layout.codec != pb::Codec::NONE;
  if (const auto value = compressing ? constant_lane(lanes, tile.stored.data()) : std::nullopt) {
    tile.record.offset = *value;
    tile.record.flags = Encoding{.storage = Storage::kConstant, .predictor = {}}.flags();
    tile.stored.clear();
  } else if (worker.encoder.encode(encoding, lanes, tile.stored.data(), worker.encoded)) {
    tile.record.flags = encoding.flags();
    tile.stored.swap(worker.encoded);
  }
  tile.record.length = tile.stored.size();
  tile.record.tile_checksum = checksum(tile.stored.data(), tile.stored.size());
}

void ReplicaWriter::write(const Box& box, uint64_t field, std::span<const std::byte> data,
                          std::span<const TileBounds> bounds) {
  const Block block(replica_, box, field, data);
  if (!bounds.empty() && bounds.size() != block.tiles())
    throw std::invalid_argument("bounds do not fit the tiles");
  const Selected& selected = choose(block);
  decode_seconds_ += selected.decode_seconds_per_byte * data.size();
  const size_t at_once = std::clamp<size_t>(kBatchBytes / replica_.bytes_of(field * replica_.tiles_per_field),
                                            workers_.size(), kRecordsAtOnce);
  for (size_t first = 0; first < block.tiles(); first += at_once) {
    std::vector<Tile>& batch = batches_[0];
    batch.resize(std::min(at_once, block.tiles() - first));
    run_on_threads(batch.size(), workers_.size(), [&](size_t thread, size_t i) {
      prepare(block, first + i, selected.encoding, workers_[thread], batch[i]);
      if (bounds.empty()) return;
      batch[i].record.minimum = bounds[first + i].minimum;
      batch[i].record.maximum = bounds[first + i].maximum;
      batch[i].record.flags |= bounds[first + i].flags;
    });
    if (writing_.valid()) writing_.get();
    batch.swap(batches_[1]);
    writing_ = std::async(std::launch::async, [this] { append(batches_[1]); });
  }
}

void ReplicaWriter::append(std::span<Tile> tiles) {
  if (!subfile_ || subfile_bytes_.back() >= options_.subfile_bytes) {
    subfile_ = File::create(unnumbered_path(replica_.folder, options_.rank, subfile_bytes_.size()));
    subfile_bytes_.push_back(0);
  }
  uint64_t& end = subfile_bytes_.back();
  std::vector<IndexRecord> records;
  joined_.clear();
  for (Tile& tile : tiles) {
    if (tile.record.length > 0) tile.record.offset = end + joined_.size();
    tile.record.subfile = subfile_bytes_.size() - 1;
    records.push_back(tile.record);
    if (tiles.size() > 1) joined_.insert(joined_.end(), tile.stored.begin(), tile.stored.end());
  }
  const std::vector<std::byte>& bytes = tiles.size() > 1 ? joined_ : tiles[0].stored;
  subfile_->write(end, bytes.data(), bytes.size());
  subfile_->start_writing_back(end, bytes.size());  // shortens the sync at publication
  records_.write(records_written_ * sizeof(IndexRecord), bytes_of(records.data()),
                 records.size() * sizeof(IndexRecord));
  end += bytes.size();
  records_written_ += records.size();
}

std::vector<uint64_t> ReplicaWriter::close() {
  if (writing_.valid()) writing_.get();
  subfile_.reset();
  return subfile_bytes_;
}

void finish_replica(const std::string& folder, std::string_view encoded_manifest,
                    std::span<const uint64_t> subfiles_by_rank) {
  const File index = File::create(folder + "/" + kIndexName);
  const uint64_t replica = decode_manifest(encoded_manifest).id;
  for (uint64_t rank = 0, numbered = 0; rank < subfiles_by_rank.size(); ++rank) {
    place_records(File::open(records_path(folder, rank)), replica, numbered, index);
    remove_file(records_path(folder, rank));
    for (uint64_t subfile = 0; subfile < subfiles_by_rank[rank]; ++subfile) {
      rename_file(unnumbered_path(folder, rank, subfile), folder + "/" + subfile_name(numbered++));
    }
  }
  const std::string sealed = seal(Format::kManifest, encoded_manifest);
  File::create(folder + "/" + kManifestName)
      .write(0, reinterpret_cast<const std::byte*>(sealed.data()), sealed.size());
}

}  // namespace sds
