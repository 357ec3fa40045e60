#include "core/src/tiles/replica_store.h"

namespace sds {
namespace {

constexpr uint64_t kRecordBytes = sizeof(IndexRecord);
constexpr uint64_t kBytesPerRequest = 128 << 10;  // that storage streams in the time of a small request

StoredTile checked(const IndexRecord& record, const Replica& replica, uint64_t tile) {
  const uint64_t bytes = replica.bytes_of(tile);
  const TileForm storage = Encoding::of(record.flags).storage;
  const bool fits = storage == TileForm::kRaw
                        ? record.length == bytes
                        : record.length < bytes && (record.length == 0) == (storage == TileForm::kConstant);
  const bool placed = record.length == 0 || (record.subfile < replica.manifest.subfile_ends.size() &&
                                             record.offset <= INT64_MAX / 2);
  if (record.record_checksum != record.expected_checksum(replica.manifest.id) || record.tile != tile ||
      !fits || !placed) {
    throw Damaged("the index is damaged at tile " + std::to_string(tile));
  }
  return {tile,           bytes,
          record.subfile, record.offset,
          record.length,  storage == TileForm::kRaw,
          record.flags,   record.tile_checksum};
}

// In row-major order a raw tile's place follows from its number.
Extent predicted_place(const Replica& replica, uint64_t tile) {
  const std::vector<uint64_t>& ends = replica.manifest.subfile_ends;
  const Box box = replica.grid.box(tile);
  const uint64_t before = replica.grid.bytes_before(box);
  const auto subfile = static_cast<size_t>(std::upper_bound(ends.begin(), ends.end(), before) - ends.begin());
  const uint64_t offset = before - (subfile > 0 ? ends[subfile - 1] : 0);
  return {subfile, offset, product(box.size) * replica.grid.element_bytes(), nullptr, 0, 0};
}

}  // namespace

void ReplicaStore::start_locating(std::span<const uint64_t> tiles, std::vector<Extent>& expected) {
  index_extents_.clear();
  for (size_t i = 0; i < tiles.size(); ++i)
    index_extents_.push_back({kIndexFile, tiles[i] * kRecordBytes, kRecordBytes, nullptr, i, i + 1});
  plan_extents(index_extents_, kIndexGapBytes - 1, kReadBytes);
  request(index_extents_);
  if (!replica_.manifest.layout.has_predictable_places()) return;
  for (const uint64_t tile : tiles) expected.push_back(predicted_place(replica_, tile));
}

void ReplicaStore::locate(std::span<const uint64_t> tiles, std::vector<StoredTile>& found) {
  const auto index = files_.get(replica_, kIndexFile);
  std::vector<IndexRecord> records;
  for (const Extent& extent : index_extents_) {
    records.resize(std::max(records.size(), extent.bytes / kRecordBytes));
    index->storage.read(extent.offset, reinterpret_cast<std::byte*>(records.data()), extent.bytes);
    for (size_t i = extent.first; i < extent.last; ++i)
      found.push_back(checked(records[tiles[i] - tiles[extent.first]], replica_, tiles[i]));
  }
}

// Once scattered reads of the index have cost what all of it would, later ones need only wait for their
// tiles.
void ReplicaStore::finish() {
  const auto index = files_.get(replica_, kIndexFile);
  const uint64_t bytes = index->local.file.size_at_open();
  const uint64_t due = std::max<uint64_t>(2, bytes / kBytesPerRequest);
  const uint64_t before = index->reads.fetch_add(index_extents_.size());
  if (before < due && before + index_extents_.size() >= due) index->storage.start_reading(0, bytes);
}

std::shared_ptr<OpenStorage> ReplicaStore::open(uint64_t file, bool own) const {
  if (!own) return files_.get(replica_, file);
  auto opened = std::make_shared<ReplicaFile>(replica_, file);
  opened->local.file.expect_sequential_reads();
  return opened;
}

void ReplicaStore::decode(const StoredTile& tile, const std::byte* stored, std::byte* to,
                          Decoder& decoder) const {
  if (tile.length > 0 && checksum(stored, tile.length) != tile.checksum)
    throw Damaged("tile " + std::to_string(tile.number) + " has a wrong checksum");
  if (tile.raw) return;
  const Encoding encoding = Encoding::of(tile.flags);
  const Lanes lanes(replica_.box_of(tile.number).size, replica_.manifest.layout.order,
                    replica_.field_of(tile.number).bytes);
  if (encoding.storage == TileForm::kConstant) return fill_lanes(tile.offset, lanes, to);
  decoder.decode(encoding, {stored, tile.length}, lanes, to);
}

std::vector<IndexRecord> ReplicaStore::read_index(uint64_t field) const {
  const uint64_t first = field * replica_.tiles_per_field;
  const auto index = files_.get(replica_, kIndexFile);
  if (index->local.file.size_at_open() / kRecordBytes < first + replica_.tiles_per_field)
    throw Damaged("the index is truncated");
  std::vector<IndexRecord> records(replica_.tiles_per_field);
  index->storage.read(first * kRecordBytes, reinterpret_cast<std::byte*>(records.data()),
                      records.size() * kRecordBytes);
  for (uint64_t i = 0; i < records.size(); ++i) checked(records[i], replica_, first + i);
  return records;
}

}  // namespace sds
