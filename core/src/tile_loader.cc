#include "core/src/tile_loader.h"

#include <sys/resource.h>

#include <cstring>
#include <numeric>

namespace sds {
namespace {

constexpr uint64_t kIndexFile = UINT64_MAX;
constexpr uint64_t kReadBytes = 256 << 10;  // stays in the processor's cache from the read to the copy
constexpr uint64_t kKeptBufferBytes = 4 << 20;
constexpr uint64_t kReadaheadBytes = 1 << 20;

size_t descriptor_allowance() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  return std::clamp<rlim_t>(limit.rlim_cur / 64, 3, 64);
}

void check(const IndexRecord& record, const Replica& replica, uint64_t tile) {
  if (record.record_checksum != record.expected_checksum(replica.manifest.id) || record.tile != tile ||
      record.length != product(replica.grid.box(tile).size) * replica.grid.element_bytes() ||
      record.subfile >= replica.manifest.subfile_ends.size() || record.offset > INT64_MAX / 2) {
    throw Damaged("the index is damaged at tile " + std::to_string(tile));
  }
}

}  // namespace

TileLoader::TileLoader() : max_files_(descriptor_allowance()) {}

TileLoader::OpenFile& TileLoader::open(const Replica& replica, uint64_t number) {
  auto found = std::find_if(files_.begin(), files_.end(), [&](const OpenFile& file) {
    return file.replica == replica.manifest.id && file.number == number;
  });
  if (found == files_.end()) {
    if (files_.size() >= max_files_) {
      files_.erase(std::min_element(files_.begin(), files_.end(),
                                    [](auto& a, auto& b) { return a.last_use < b.last_use; }));
    }
    File opened =
        File::open(replica.folder + "/" + (number == kIndexFile ? kIndexName : subfile_name(number)));
    found = files_.insert(files_.end(), {replica.manifest.id, number, 0, std::move(opened)});
  }
  found->last_use = ++uses_;
  return *found;
}

// Joins it to the last extent if it begins within `gap` bytes of that one's end.
void TileLoader::add_extent(const Extent& next, uint64_t gap, uint64_t limit) {
  if (!extents_.empty()) {
    Extent& last = extents_.back();
    const uint64_t joined_bytes = next.offset + next.bytes - last.offset;
    if (last.file == next.file && next.offset - (last.offset + last.bytes) <= gap && joined_bytes <= limit &&
        next.place == (last.place != nullptr ? last.place + last.bytes : nullptr)) {
      last.bytes = joined_bytes;
      last.last = next.last;
      return;
    }
  }
  extents_.push_back(next);
}

// Queues the extents together, so that they overlap with each other and with the copying. The kernel's
// readahead does not see such requests, so this reads ahead itself while they follow each other.
uint64_t TileLoader::request_extents(const Replica& replica) {
  uint64_t total = 0;
  for (const Extent& extent : extents_) {
    OpenFile& file = open(replica, extent.file);
    const bool follows = extent.offset == file.requested_end && extents_.size() == 1;
    file.requested_end = extent.offset + extent.bytes;
    file.streak_bytes = follows ? file.streak_bytes + extent.bytes : 0;
    const uint64_t ahead =
        std::min(kReadaheadBytes, 2 * (file.streak_bytes - std::min(file.streak_bytes, extent.bytes)));
    const uint64_t from = follows ? std::max(extent.offset, file.ahead_end) : extent.offset;
    if (from < file.requested_end + ahead / 2) {
      file.ahead_end = file.requested_end + ahead;
      file.file.start_reading(from, file.ahead_end - from);
    }
    total += extent.bytes;
  }
  return total;
}

// In row-major order a tile's place follows from its number, so it can be on its way while the index is read.
uint64_t TileLoader::request_in_advance(const Replica& replica, std::span<const uint64_t> tiles) {
  if (replica.manifest.layout.tile_order != pb::TileOrder::ROW_MAJOR) return 0;
  const std::vector<uint64_t>& ends = replica.manifest.subfile_ends;
  extents_.clear();
  for (uint64_t tile : tiles) {
    const Box box = replica.grid.box(tile);
    const uint64_t before = replica.grid.bytes_before(box);
    const auto subfile =
        static_cast<size_t>(std::upper_bound(ends.begin(), ends.end(), before) - ends.begin());
    const uint64_t offset = before - (subfile > 0 ? ends[subfile - 1] : 0);
    add_extent({subfile, offset, product(box.size) * replica.grid.element_bytes(), nullptr, 0, 0}, 0,
               UINT64_MAX);
  }
  return request_extents(replica);
}

template <class Use>
void TileLoader::read_extents(const Replica& replica, const Use& use) {
  for (const Extent& extent : extents_) {
    if (extent.place == nullptr && buffer_bytes_ < extent.bytes) {
      buffer_ = std::make_unique_for_overwrite<std::byte[]>(std::max(extent.bytes, kReadBytes));
      buffer_bytes_ = std::max(extent.bytes, kReadBytes);
    }
    std::byte* data = extent.place != nullptr ? extent.place : buffer_.get();
    open(replica, extent.file).file.read(extent.offset, data, extent.bytes);
    for (size_t item = extent.first; item < extent.last; ++item) use(item, extent, data);
  }
}

void TileLoader::load(const Replica& replica, std::span<const uint64_t> tiles, Receiver& receiver) {
  constexpr uint64_t kRecordBytes = sizeof(IndexRecord);
  extents_.clear();
  for (size_t i = 0; i < tiles.size(); ++i) {
    add_extent({kIndexFile, tiles[i] * kRecordBytes, kRecordBytes, nullptr, i, i + 1}, kIndexGapBytes - 1,
               kReadBytes);
  }
  request_extents(replica);
  records_.swap(extents_);
  const uint64_t requested = request_in_advance(replica, tiles);
  if (requested > 0) receiver.while_waiting(requested);
  records_.swap(extents_);
  wanted_.resize(tiles.size());
  read_extents(replica, [&](size_t i, const Extent& extent, const std::byte* data) {
    wanted_[i].position = i;
    std::memcpy(&wanted_[i].record, data + (tiles[i] * kRecordBytes - extent.offset), kRecordBytes);
    check(wanted_[i].record, replica, tiles[i]);
  });

  std::sort(wanted_.begin(), wanted_.end(), [](const Wanted& a, const Wanted& b) {
    return std::pair(a.record.subfile, a.record.offset) < std::pair(b.record.subfile, b.record.offset);
  });
  extents_.clear();
  for (size_t i = 0; i < wanted_.size(); ++i) {
    const auto& [record, position] = wanted_[i];
    add_extent({record.subfile, record.offset, record.length, receiver.place_for(position), i, i + 1}, 0,
               kReadBytes);
  }
  if (requested == 0) receiver.while_waiting(request_extents(replica));
  read_extents(replica, [&](size_t i, const Extent& extent, const std::byte* data) {
    const auto& [record, position] = wanted_[i];
    const std::span tile(data + (record.offset - extent.offset), record.length);
    if (checksum(tile.data(), tile.size()) != record.tile_checksum) {
      throw Damaged("tile " + std::to_string(record.tile) + " has a wrong checksum");
    }
    receiver.receive(position, tile, extent.place != nullptr);
  });
  if (buffer_bytes_ > kKeptBufferBytes) {
    buffer_.reset();
    buffer_bytes_ = 0;
  }
}

void TileLoader::prepare(const Replica& replica) {
  open(replica, kIndexFile);
  open(replica, 0);
  buffer_ = std::make_unique<std::byte[]>(buffer_bytes_ = kReadBytes);
}

void TileLoader::verify(const Replica& replica) {
  const uint64_t tile_bytes = product(replica.grid.box(0).size) * replica.grid.element_bytes();
  const uint64_t at_once = std::clamp<uint64_t>((16 << 20) / tile_bytes, 1, 4096);
  std::vector<uint64_t> tiles;
  Receiver discard;
  for (uint64_t done = 0; done < replica.grid.tile_count(); done += tiles.size()) {
    tiles.resize(std::min(at_once, replica.grid.tile_count() - done));
    std::iota(tiles.begin(), tiles.end(), done);
    load(replica, tiles, discard);
  }
}

}  // namespace sds
