#include "core/src/replica_writer.h"

#include <filesystem>

#include "core/src/copy.h"
#include "core/src/seal.h"

namespace sds {
namespace {

constexpr size_t kWriteBytes = 1 << 20;
constexpr size_t kRecordsAtOnce = kWriteBytes / sizeof(IndexRecord);

std::string records_path(const std::string& folder, uint64_t subfile) {
  return folder + "/records." + std::to_string(subfile);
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

void place_records(const File& from, const File& index) {
  const uint64_t total = from.size_at_open() / sizeof(IndexRecord);
  std::vector<IndexRecord> records;
  for (uint64_t done = 0; done < total; done += records.size()) {
    records.resize(std::min<uint64_t>(kRecordsAtOnce, total - done));
    from.read(done * sizeof(IndexRecord), bytes_of(records.data()), records.size() * sizeof(IndexRecord));
    std::sort(records.begin(), records.end(), [](auto& a, auto& b) { return a.tile < b.tile; });
    for (size_t first = 0, last = 1; first < records.size(); first = last++) {
      while (last < records.size() && records[last].tile == records[last - 1].tile + 1) ++last;
      index.write(records[first].tile * sizeof(IndexRecord), bytes_of(&records[first]),
                  (last - first) * sizeof(IndexRecord));
    }
  }
}

}  // namespace

ReplicaWriter::ReplicaWriter(const std::string& folder, const Manifest& manifest, uint32_t subfile)
    : replica_(manifest.id),
      grid_(manifest.layout, manifest.dataset.element_bytes),
      subfile_(subfile),
      tiles_(File::create(folder + "/" + subfile_name(subfile))),
      records_(File::create(records_path(folder, subfile))) {}

void ReplicaWriter::write(const Box& block, std::span<const std::byte> data) {
  const Dims& order = grid_.layout().order;
  const uint64_t element_bytes = grid_.element_bytes();
  if (block.start.size() != order.size() || block.size.size() != order.size() || data.empty() ||
      !grid_.layout().region.contains(block) || data.size() != product(block.size) * element_bytes) {
    throw std::invalid_argument("a block does not fit the region or its data");
  }
  const Dims block_strides = packed_strides(block.size, order, element_bytes);
  for (const auto& [key, number] : tiles_in_storage_order(grid_, block)) {
    const Box tile = grid_.box(number);
    if (!block.contains(tile)) throw std::invalid_argument("a block is not made of whole tiles");
    const Dims tile_strides = packed_strides(tile.size, order, element_bytes);
    const std::byte* corner = data.data();
    CopyAxes axes;
    for (size_t a = 0; a < order.size(); ++a) {
      corner += (tile.start[a] - block.start[a]) * block_strides[a];
      axes.push_back({tile.size[a], block_strides[a], tile_strides[a]});
    }
    const size_t at = pending_tiles_.size();
    const auto length = static_cast<uint32_t>(product(tile.size) * element_bytes);
    pending_tiles_.resize(at + length);
    copy_strided(corner, &pending_tiles_[at], axes, element_bytes);

    IndexRecord record{};
    record.tile = number;
    record.offset = tile_bytes_written_ + at;
    record.tile_checksum = checksum(&pending_tiles_[at], length);
    record.length = length;
    record.subfile = subfile_;
    record.record_checksum = record.expected_checksum(replica_);
    pending_records_.push_back(record);
    if (pending_tiles_.size() >= kWriteBytes || pending_records_.size() >= kRecordsAtOnce) flush();
  }
  flush();
}

void ReplicaWriter::flush() {
  if (pending_records_.empty()) return;
  tiles_.write(tile_bytes_written_, pending_tiles_.data(), pending_tiles_.size());
  tiles_.start_writing_back(tile_bytes_written_, pending_tiles_.size());  // shortens the sync at publication
  records_.write(records_written_ * sizeof(IndexRecord), bytes_of(pending_records_.data()),
                 pending_records_.size() * sizeof(IndexRecord));
  tile_bytes_written_ += pending_tiles_.size();
  records_written_ += pending_records_.size();
  pending_tiles_.clear();
  pending_records_.clear();
}

void finish_replica(const std::string& folder, std::string_view encoded_manifest) {
  const File index = File::create(folder + "/" + kIndexName);
  const uint64_t subfiles = decode_manifest(encoded_manifest).subfile_ends.size();
  for (uint64_t subfile = 0; subfile < subfiles; ++subfile) {
    place_records(File::open(records_path(folder, subfile)), index);
    std::filesystem::remove(records_path(folder, subfile));
  }
  const std::string sealed = seal(Format::kManifest, encoded_manifest);
  File::create(folder + "/" + kManifestName)
      .write(0, reinterpret_cast<const std::byte*>(sealed.data()), sealed.size());
}

}  // namespace sds
