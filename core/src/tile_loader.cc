#include "core/src/tile_loader.h"

#include <sys/resource.h>

#include <cstring>
#include <mutex>
#include <numeric>

#include "core/src/threads.h"

namespace sds {
namespace {

constexpr uint64_t kIndexFile = UINT64_MAX;
constexpr uint64_t kReadBytes = 256 << 10;  // stays in the processor's cache from the read to the copy
constexpr uint64_t kKeptBufferBytes = 4 << 20;
constexpr uint64_t kWindowBytes = 16 << 20;  // that storage is asked for ahead of the reading
constexpr uint64_t kStreamBytes = 8 << 20;
constexpr uint64_t kBytesPerRequest = 128 << 10;  // that storage streams in the time of a small request
constexpr uint64_t kRecordBytes = sizeof(IndexRecord);
// Less work does not repay starting a thread.
constexpr uint64_t kRawBytesPerThread = 1 << 20;
constexpr uint64_t kEncodedBytesPerThread = 256 << 10;
constexpr uint64_t kReadaheadBytes = 1 << 20;

size_t descriptor_allowance() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  return std::clamp<rlim_t>(limit.rlim_cur / 64, 3, 64);
}

void check(const IndexRecord& record, const Replica& replica, uint64_t tile, uint64_t bytes) {
  const Storage storage = Encoding::of(record.flags).storage;
  const bool fits = storage == Storage::kRaw
                        ? record.length == bytes
                        : record.length < bytes && (record.length == 0) == (storage == Storage::kConstant);
  const bool placed = record.length == 0 || (record.subfile < replica.manifest.subfile_ends.size() &&
                                             record.offset <= INT64_MAX / 2);
  if (record.record_checksum != record.expected_checksum(replica.manifest.id) || record.tile != tile ||
      !fits || !placed) {
    throw Damaged("the index is damaged at tile " + std::to_string(tile));
  }
}

}  // namespace

TileLoader::TileLoader() : max_files_(descriptor_allowance()), workspaces_(1) {}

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

// A long run is left to the kernel's readahead, which takes large pages and is about twice as fast for it.
void TileLoader::mark_streams() {
  for (size_t first = 0, last = 1; first < extents_.size(); first = last++) {
    uint64_t bytes = extents_[first].bytes;
    while (last < extents_.size() && extents_[last].file == extents_[first].file &&
           extents_[last].offset == extents_[first].offset + bytes) {
      bytes += extents_[last++].bytes;
    }
    for (size_t i = first; i < last; ++i) extents_[i].streamed = bytes >= kStreamBytes;
  }
}

// Queues the extents together, so that they overlap with each other and with the copying. The kernel's
// readahead does not see such requests, so this reads ahead itself while they follow each other.
uint64_t TileLoader::request_extents(const Replica& replica) {
  uint64_t total = 0;
  for (const Extent& extent : extents_) {
    if (total >= kWindowBytes) break;
    if (extent.streamed) continue;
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
  if (!replica.manifest.layout.has_predictable_places()) return 0;
  const std::vector<uint64_t>& ends = replica.manifest.subfile_ends;
  extents_.clear();
  for (uint64_t tile : tiles) {
    const Box box = replica.grid.box(tile);
    const uint64_t before = replica.grid.bytes_before(box);
    const auto subfile =
        static_cast<size_t>(std::upper_bound(ends.begin(), ends.end(), before) - ends.begin());
    const uint64_t offset = before - (subfile > 0 ? ends[subfile - 1] : 0);
    add_extent({subfile, offset, product(box.size) * replica.grid.element_bytes(), nullptr, 0, 0}, 0,
               kWindowBytes);
  }
  mark_streams();
  return request_extents(replica);
}

void TileLoader::read_records(const Replica& replica, std::span<const uint64_t> tiles) {
  wanted_.resize(tiles.size());
  for (const Extent& extent : records_) {
    std::byte* data = workspaces_[0].stored.reserve(extent.bytes);
    open(replica, kIndexFile).file.read(extent.offset, data, extent.bytes);
    for (size_t i = extent.first; i < extent.last; ++i) {
      wanted_[i] = {{}, i, replica.bytes_of(tiles[i]), nullptr};
      std::memcpy(&wanted_[i].record, data + (tiles[i] * kRecordBytes - extent.offset), kRecordBytes);
      check(wanted_[i].record, replica, tiles[i], wanted_[i].bytes);
    }
  }
}

// Once scattered reads of the index have cost what all of it would, later ones need only wait for their
// tiles.
void TileLoader::request_whole_index_when_due(const Replica& replica) {
  OpenFile& index = open(replica, kIndexFile);
  const uint64_t bytes = index.file.size_at_open();
  const uint64_t due = std::max<uint64_t>(2, bytes / kBytesPerRequest);
  const bool was_due = index.reads >= due;
  index.reads += records_.size();
  if (!was_due && index.reads >= due) index.file.start_reading(0, bytes);
}

void TileLoader::hand_over(const Replica& replica, const Wanted& wanted, const std::byte* stored,
                           Workspace& workspace, Receiver& receiver) {
  const IndexRecord& record = wanted.record;
  if (record.length > 0 && checksum(stored, record.length) != record.tile_checksum) {
    throw Damaged("tile " + std::to_string(record.tile) + " has a wrong checksum");
  }
  const Encoding encoding = Encoding::of(record.flags);
  if (encoding.storage != Storage::kRaw) {
    std::byte* decoded = wanted.place != nullptr ? wanted.place : workspace.decoded.reserve(wanted.bytes);
    const Lanes lanes(replica.box_of(record.tile).size, replica.manifest.layout.order,
                      replica.field_of(record.tile).bytes);
    if (encoding.storage == Storage::kConstant) {
      fill_lanes(record.offset, lanes, decoded);
    } else {
      workspace.decoder.decode(encoding, {stored, record.length}, lanes, decoded);
    }
    stored = decoded;
  }
  receiver.receive(wanted.position, {stored, wanted.bytes}, wanted.place != nullptr);
}

void TileLoader::read_extent(const Replica& replica, const File& file, const Extent& extent,
                             Workspace& workspace, Receiver& receiver) const {
  std::byte* data = extent.place != nullptr ? extent.place : workspace.stored.reserve(extent.bytes);
  file.read(extent.offset, data, extent.bytes);
  for (const Wanted& wanted : std::span(wanted_).subspan(extent.first, extent.last - extent.first)) {
    hand_over(replica, wanted, data + (wanted.record.offset - extent.offset), workspace, receiver);
  }
}

// Returns how many threads are worth starting.
size_t TileLoader::prepare_workspaces(std::span<const Extent> extents) {
  uint64_t work = 0;
  for (size_t i = extents.front().first; i < extents.back().last; ++i) {
    const bool raw = wanted_[i].record.length == wanted_[i].bytes;
    work += wanted_[i].bytes * (raw ? 1 : kRawBytesPerThread / kEncodedBytesPerThread);
  }
  const size_t threads = useful_threads(std::min<uint64_t>(work / kRawBytesPerThread, extents.size()));
  workspaces_.resize(std::max(threads, workspaces_.size()));
  return threads;
}

// The kernel reads ahead for each descriptor apart, so each thread opens its own and reads one stretch.
void TileLoader::read_streamed(const Replica& replica, std::span<const Extent> extents, Receiver& receiver) {
  const size_t threads = prepare_workspaces(extents);
  run_on_threads(threads, threads, [&](size_t thread, size_t stretch) {
    const File file = File::open(replica.folder + "/" + subfile_name(extents[0].file));
    file.expect_sequential_reads();
    for (size_t i = extents.size() * stretch / threads; i < extents.size() * (stretch + 1) / threads; ++i) {
      read_extent(replica, file, extents[i], workspaces_[thread], receiver);
    }
  });
}

// Threads take the extents in turn, so that reading, page faults and decoding overlap. The first `requested`
// bytes are on their way already.
void TileLoader::read_scattered(const Replica& replica, std::span<const Extent> extents, uint64_t requested,
                                Receiver& receiver) {
  const File& file = open(replica, extents[0].file).file;
  const size_t threads = prepare_workspaces(extents);
  std::mutex window_mutex;
  size_t unrequested = 0;
  uint64_t on_their_way = 0;  // bytes of the extents that were requested and are not yet taken
  while (unrequested < extents.size() && on_their_way < requested)
    on_their_way += extents[unrequested++].bytes;
  run_on_threads(extents.size(), threads, [&](size_t thread, size_t number) {
    const Extent& extent = extents[number];
    for (const std::lock_guard lock(window_mutex); true; ++unrequested) {
      if (unrequested == extents.size() || (on_their_way >= kWindowBytes && unrequested > number)) {
        on_their_way -= extent.bytes;
        break;
      }
      file.start_reading(extents[unrequested].offset, extents[unrequested].bytes);
      on_their_way += extents[unrequested].bytes;
    }
    read_extent(replica, file, extent, workspaces_[thread], receiver);
  });
}

void TileLoader::load(const Replica& replica, std::span<const uint64_t> tiles, Receiver& receiver) {
  extents_.clear();
  for (size_t i = 0; i < tiles.size(); ++i) {
    add_extent({kIndexFile, tiles[i] * kRecordBytes, kRecordBytes, nullptr, i, i + 1}, kIndexGapBytes - 1,
               kReadBytes);
  }
  request_extents(replica);
  records_.swap(extents_);
  uint64_t requested = request_in_advance(replica, tiles);
  if (requested > 0) receiver.while_waiting(requested);
  read_records(replica, tiles);

  std::sort(wanted_.begin(), wanted_.end(), [](const Wanted& a, const Wanted& b) {
    const auto place = [](const IndexRecord& r) { return std::tuple(r.length == 0, r.subfile, r.offset); };
    return place(a.record) < place(b.record);
  });
  extents_.clear();
  for (size_t i = 0; i < wanted_.size(); ++i) {
    const IndexRecord& record = wanted_[i].record;
    wanted_[i].place = receiver.place_for(wanted_[i].position);
    std::byte* straight = record.length == wanted_[i].bytes ? wanted_[i].place : nullptr;
    if (record.length == 0) {
      hand_over(replica, wanted_[i], nullptr, workspaces_[0], receiver);
    } else {
      add_extent({record.subfile, record.offset, record.length, straight, i, i + 1}, 0, kReadBytes);
    }
  }
  mark_streams();
  if (requested == 0) receiver.while_waiting(requested = request_extents(replica));
  for (size_t first = 0, last = 1; first < extents_.size(); first = last++) {
    const Extent& head = extents_[first];
    uint64_t bytes = head.bytes;
    while (last < extents_.size() && extents_[last].file == head.file &&
           extents_[last].streamed == head.streamed)
      bytes += extents_[last++].bytes;
    if (head.streamed) {
      read_streamed(replica, {&head, last - first}, receiver);
    } else {
      read_scattered(replica, {&head, last - first}, requested, receiver);
      requested -= std::min(requested, bytes);
    }
  }
  request_whole_index_when_due(replica);
  workspaces_.resize(1);
  if (workspaces_[0].stored.capacity() + workspaces_[0].decoded.capacity() > kKeptBufferBytes)
    workspaces_[0] = {};
}

std::vector<IndexRecord> TileLoader::read_index(const Replica& replica, uint64_t field) {
  const uint64_t first = field * replica.tiles_per_field;
  const File& index = open(replica, kIndexFile).file;
  if (index.size_at_open() / kRecordBytes < first + replica.tiles_per_field)
    throw Damaged("the index is truncated");
  std::vector<IndexRecord> records(replica.tiles_per_field);
  index.read(first * kRecordBytes, reinterpret_cast<std::byte*>(records.data()),
             records.size() * kRecordBytes);
  for (uint64_t i = 0; i < records.size(); ++i)
    check(records[i], replica, first + i, replica.bytes_of(first + i));
  return records;
}

void TileLoader::prepare(const Replica& replica) {
  open(replica, kIndexFile);
  open(replica, 0);
  std::memset(workspaces_[0].stored.reserve(kReadBytes), 0, kReadBytes);
}

void TileLoader::verify(const Replica& replica) {
  const uint64_t count = replica.tiles_per_field * replica.fields.size();
  std::vector<uint64_t> tiles;
  Receiver discard;
  for (uint64_t done = 0; done < count; done += tiles.size()) {
    tiles.resize(std::min<uint64_t>(4096, count - done));
    std::iota(tiles.begin(), tiles.end(), done);
    load(replica, tiles, discard);
  }
}

}  // namespace sds
