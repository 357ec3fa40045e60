#include "core/src/replica_reader.h"

#include <cstring>

#include "core/src/copy.h"

namespace sds {
namespace {

constexpr size_t kVisitsAtOnce = 1 << 17;
constexpr size_t kTilesAtOnce = 2048;
constexpr uint64_t kBytesAtOnce = 16 << 20;
constexpr uint64_t kLargeBytes = 32 << 10;

// Copies the part of a slab that lies in one tile. Along each axis that part is at most three runs of equal
// blocks: the end of a block, whole blocks, and the beginning of one.
struct SlabCopy {
  const Selection::Piece& piece;
  const Box& tile;
  const Dims& tile_strides;
  uint64_t element_bytes;
  CopyAxes loops;

  void run(size_t axis, const std::byte* from, std::byte* to) {
    if (axis == tile.size.size()) return copy_strided(from, to, loops, element_bytes);
    const Range& range = piece.slab[axis];
    const uint64_t from_stride = tile_strides[axis];
    const uint64_t to_stride = piece.strides[axis] * element_bytes;
    const uint64_t end = range.count_below(tile.end(axis));
    for (uint64_t ordinal = range.count_below(tile.start[axis]); ordinal < end;) {
      const uint64_t width = std::min(range.block - (ordinal + range.skip) % range.block, end - ordinal);
      const uint64_t blocks = width == range.block ? (end - ordinal) / width : 1;
      loops.push_back({blocks, range.stride * from_stride, width * to_stride});
      loops.push_back({width, from_stride, to_stride});
      run(axis + 1, from + (range.at(ordinal) - tile.start[axis]) * from_stride, to + ordinal * to_stride);
      loops.pop_back();
      loops.pop_back();
      ordinal += blocks * width;
    }
  }
};

}  // namespace

// Moves what one read selected from tiles to the result.
class ReplicaReader::Extractor : public TileLoader::Receiver {
 public:
  Extractor(ReplicaReader& reader, const Replica& replica, const Selection& selection, std::byte* to)
      : replica(replica), reader_(reader), selection_(selection), to_(to) {}

  // Fresh memory costs about as much to map as its data does to fetch, so let the two overlap.
  void while_waiting(uint64_t bytes) override {
    bytes = std::min(bytes, selection_.elements() * replica.grid.element_bytes() - prepared_bytes_);
    if (bytes >= kLargeBytes) prepare_for_writing(to_ + prepared_bytes_, bytes);
    prepared_bytes_ += bytes;
  }

  // A tile that is one run of the result is read straight into it.
  std::byte* place_for(size_t position) override {
    const std::span<const Visit> visits = reader_.missing_visits_[position];
    if (visits.size() > 1 || selection_.kind() == Selection::Kind::kPoints) return nullptr;
    const Selection::Piece& whole = piece(visits[0].piece);
    const Box tile = replica.grid.box(visits[0].tile);
    const Dims strides = packed_strides(tile.size, replica.manifest.layout.order, 1);
    uint64_t offset = whole.offset;
    for (size_t a = 0; a < strides.size(); ++a) {
      const uint64_t first = whole.slab[a].count_below(tile.start[a]);
      if (whole.slab[a].count_below(tile.end(a)) - first != tile.size[a]) return nullptr;
      if (tile.size[a] > 1 && strides[a] != whole.strides[a]) return nullptr;
      offset += first * whole.strides[a];
    }
    return to_ + offset * replica.grid.element_bytes();
  }

  void receive(size_t position, std::span<const std::byte> data, bool in_place) override {
    if (!in_place) extract(reader_.missing_visits_[position], data.data());
    // For a large tile that is read whole, the page cache does as well as ours would.
    if (in_place && data.size() >= kLargeBytes) return;
    reader_.cache_.offer({replica.manifest.id, reader_.missing_[position]}, data.data(), data.size());
  }

  const Selection::Piece& piece(uint64_t index) {
    if (index != piece_index_) piece_ = selection_.piece(piece_index_ = index);
    return piece_;
  }

  void extract(std::span<const Visit> visits, const std::byte* data) {
    const uint64_t element_bytes = replica.grid.element_bytes();
    const Box tile = replica.grid.box(visits.front().tile);
    const Dims strides = packed_strides(tile.size, replica.manifest.layout.order, element_bytes);
    for (const Visit& visit : visits) {
      if (selection_.kind() == Selection::Kind::kPoints) {
        const uint64_t* point = selection_.point(visit.piece);
        uint64_t offset = 0;
        for (size_t a = 0; a < strides.size(); ++a) offset += (point[a] - tile.start[a]) * strides[a];
        std::memcpy(to_ + visit.piece * element_bytes, data + offset, element_bytes);
      } else {
        SlabCopy copy{piece(visit.piece), tile, strides, element_bytes, {}};
        copy.run(0, data, to_ + piece_.offset * element_bytes);
      }
    }
  }

  const Replica& replica;

 private:
  ReplicaReader& reader_;
  const Selection& selection_;
  std::byte* to_;
  uint64_t prepared_bytes_ = 0;
  uint64_t piece_index_ = UINT64_MAX;
  Selection::Piece piece_;
};

void ReplicaReader::read(const Replica& replica, const Selection& selection, std::byte* to) {
  const TileGrid& grid = replica.grid;
  Extractor extractor(*this, replica, selection, to);
  visits_.clear();
  try {
    for (uint64_t piece = 0, pieces = selection.pieces(); piece < pieces; ++piece) {
      if (selection.kind() != Selection::Kind::kPoints) {
        add_visits(grid, Slab(extractor.piece(piece).slab), piece, extractor);
        continue;
      }
      uint64_t tile = 0;
      for (size_t a = 0; a < grid.counts().size(); ++a) {
        tile += grid.locate(a, selection.point(piece)[a]) * grid.number_stride(a);
      }
      visits_.push_back({tile, piece});
      if (visits_.size() == kVisitsAtOnce) serve_visits(extractor);
    }
    serve_visits(extractor);
  } catch (const std::exception&) {
    loader_.close_files();  // the fault may lie with a descriptor and not with the file
    throw;
  }
}

// Steps through the tiles that hold a selected element, skipping those that fall between strides.
void ReplicaReader::add_visits(const TileGrid& grid, const Slab& slab, uint64_t piece, Extractor& extractor) {
  const Layout& layout = grid.layout();
  Dims first;
  for (size_t a = 0; a < slab.size(); ++a) first.push_back(grid.locate(a, slab[a].at(0)));
  Dims position = first;
  for (size_t moved = 1; moved > 0;) {
    visits_.push_back({grid.number(position), piece});
    if (visits_.size() == kVisitsAtOnce) serve_visits(extractor);
    for (moved = slab.size(); moved > 0; --moved) {
      const size_t a = layout.order[moved - 1];
      const uint64_t next = slab[a].count_below(layout.region.start[a] + (position[a] + 1) * layout.tile[a]);
      position[a] = next < slab[a].length ? grid.locate(a, slab[a].at(next)) : first[a];
      if (next < slab[a].length) break;
    }
  }
}

void ReplicaReader::serve_visits(Extractor& extractor) {
  const auto by_tile = [](const Visit& a, const Visit& b) { return a.tile < b.tile; };
  if (!std::is_sorted(visits_.begin(), visits_.end(), by_tile))
    std::sort(visits_.begin(), visits_.end(), by_tile);
  const Replica& replica = extractor.replica;
  const uint64_t tile_bytes = product(replica.manifest.layout.tile) * replica.grid.element_bytes();
  missing_.clear();
  missing_visits_.clear();
  for (size_t first = 0, last = 1; first < visits_.size(); first = last++) {
    const uint64_t tile = visits_[first].tile;
    while (last < visits_.size() && visits_[last].tile == tile) ++last;
    const std::span<const Visit> visits(&visits_[first], last - first);
    if (const std::byte* cached = cache_.find({replica.manifest.id, tile})) {
      extractor.extract(visits, cached);
      continue;
    }
    missing_.push_back(tile);
    missing_visits_.push_back(visits);
    if (missing_.size() == kTilesAtOnce || missing_.size() * tile_bytes >= kBytesAtOnce)
      load_missing(extractor);
  }
  load_missing(extractor);
  visits_.clear();
}

void ReplicaReader::load_missing(Extractor& extractor) {
  if (missing_.empty()) return;
  loader_.load(extractor.replica, missing_, extractor);
  tiles_loaded_ += missing_.size();
  missing_.clear();
  missing_visits_.clear();
}

}  // namespace sds
