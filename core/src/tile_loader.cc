#include "core/src/tile_loader.h"

#include <sys/resource.h>

#include <cstring>
#include <numeric>

namespace sds {
namespace {

constexpr uint64_t kIndexFile = UINT64_MAX;
constexpr uint64_t kReadBytes = 256 << 10;  // stays in the processor's cache from the read to the copy
constexpr uint64_t kKeptBufferBytes = 4 << 20;

size_t descriptor_allowance() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  return std::clamp<rlim_t>(limit.rlim_cur / 64, 3, 64);
}

void check(const IndexRecord& record, const Replica& replica, uint64_t tile) {
  if (record.record_checksum != record.expected_checksum(replica.manifest.id) || record.tile != tile ||
      record.length != product(replica.grid.box(tile).size) * replica.grid.element_bytes() ||
      record.subfile >= replica.manifest.subfiles || record.offset > INT64_MAX / 2) {
    throw Damaged("the index is damaged at tile " + std::to_string(tile));
  }
}

}  // namespace

TileLoader::TileLoader() : max_files_(descriptor_allowance()) {}

const File& TileLoader::file(const Replica& replica, uint64_t number) {
  auto found = std::find_if(files_.begin(), files_.end(), [&](const OpenFile& open) {
    return open.replica == replica.manifest.id && open.number == number;
  });
  if (found == files_.end()) {
    if (files_.size() >= max_files_) {
      files_.erase(std::min_element(files_.begin(), files_.end(),
                                    [](auto& a, auto& b) { return a.last_use < b.last_use; }));
    }
    File opened = File::open(replica.folder + "/" + (number == kIndexFile ? kIndexName : subfile_name(number)));
    if (getenv("XRANDOM")) opened.expect_random_reads();
    found = files_.insert(files_.end(), {replica.manifest.id, number, 0, std::move(opened)});
  }
  found->last_use = ++uses_;
  return found->file;
}

// Adds an item to the last extent if it begins within `gap` bytes of its end, and otherwise to a new one.
void TileLoader::extend(uint64_t file, uint64_t offset, uint64_t bytes, size_t item, uint64_t gap) {
  if (!extents_.empty()) {
    Extent& last = extents_.back();
    if (last.file == file && offset - (last.offset + last.bytes) <= gap && offset + bytes - last.offset <= kReadBytes) {
      last.bytes = offset + bytes - last.offset;
      last.last = item + 1;
      return;
    }
  }
  extents_.push_back({file, offset, bytes, item, item + 1});
}

template <class Use>
void TileLoader::read_extents(const Replica& replica, const Use& use) {
  if (extents_.size() > 1) {  // queued together, the requests overlap with each other and with the copying
    for (const Extent& extent : extents_) file(replica, extent.file).start_reading(extent.offset, extent.bytes);
  }
  for (const Extent& extent : extents_) {
    if (buffer_bytes_ < extent.bytes) {
      buffer_ = std::make_unique_for_overwrite<std::byte[]>(std::max(extent.bytes, kReadBytes));
      buffer_bytes_ = std::max(extent.bytes, kReadBytes);
    }
    file(replica, extent.file).read(extent.offset, buffer_.get(), extent.bytes);
    for (size_t item = extent.first; item < extent.last; ++item) use(item, extent.offset);
  }
}

void TileLoader::load(const Replica& replica, std::span<const uint64_t> tiles, const Receiver& receive) {
  extents_.clear();
  wanted_.resize(tiles.size());
  for (size_t i = 0; i < tiles.size(); ++i) {
    extend(kIndexFile, tiles[i] * sizeof(IndexRecord), sizeof(IndexRecord), i, kIndexGapBytes - 1);
  }
  read_extents(replica, [&](size_t i, uint64_t buffer_offset) {
    wanted_[i].position = i;
    std::memcpy(&wanted_[i].record, &buffer_[tiles[i] * sizeof(IndexRecord) - buffer_offset], sizeof(IndexRecord));
    check(wanted_[i].record, replica, tiles[i]);
  });

  std::sort(wanted_.begin(), wanted_.end(), [](const Wanted& a, const Wanted& b) {
    return std::pair(a.record.subfile, a.record.offset) < std::pair(b.record.subfile, b.record.offset);
  });
  extents_.clear();
  for (size_t i = 0; i < wanted_.size(); ++i) {
    const IndexRecord& record = wanted_[i].record;
    extend(record.subfile, record.offset, record.length, i, 0);
  }
  read_extents(replica, [&](size_t i, uint64_t buffer_offset) {
    const IndexRecord& record = wanted_[i].record;
    const std::span<const std::byte> data(&buffer_[record.offset - buffer_offset], record.length);
    if (checksum(data.data(), data.size()) != record.tile_checksum) {
      throw Damaged("tile " + std::to_string(record.tile) + " has a wrong checksum");
    }
    receive(wanted_[i].position, data);
  });
  if (buffer_bytes_ > kKeptBufferBytes) {
    buffer_.reset();
    buffer_bytes_ = 0;
  }
}

void TileLoader::prepare(const Replica& replica) {
  file(replica, kIndexFile);
  file(replica, 0);
  buffer_ = std::make_unique<std::byte[]>(buffer_bytes_ = kReadBytes);
}

void TileLoader::verify(const Replica& replica) {
  const uint64_t tile_bytes = product(replica.grid.box(0).size) * replica.grid.element_bytes();
  const uint64_t at_once = std::clamp<uint64_t>((16 << 20) / tile_bytes, 1, 4096);
  std::vector<uint64_t> tiles;
  for (uint64_t done = 0; done < replica.grid.tile_count(); done += tiles.size()) {
    tiles.resize(std::min(at_once, replica.grid.tile_count() - done));
    std::iota(tiles.begin(), tiles.end(), done);
    load(replica, tiles, [](size_t, std::span<const std::byte>) {});
  }
}

}  // namespace sds
