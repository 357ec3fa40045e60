#include "core/src/replica_reader.h"

#include <cstring>
#include <mutex>

#include "core/src/copy.h"

namespace sds {
namespace {

constexpr size_t kVisitsAtOnce = 1 << 17;
constexpr size_t kTilesAtOnce = 2048;
constexpr uint64_t kLargeBytes = 32 << 10;

// Copies the part of a slab that lies in one tile. Along each axis that part is at most three runs of equal
// blocks: the end of a block, whole blocks, and the beginning of one.
struct SlabCopy {
  const Selection::Piece& piece;
  const Box& tile;
  const Dims& tile_strides;
  uint64_t element_bytes;
  uint64_t result_stride;
  CopyAxes loops;

  void run(size_t axis, const std::byte* from, std::byte* to) {
    if (axis == tile.size.size()) return copy_strided(from, to, loops, element_bytes);
    const Range& range = piece.slab[axis];
    const uint64_t from_stride = tile_strides[axis];
    const uint64_t to_stride = piece.strides[axis] * result_stride;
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
  Extractor(ReplicaReader& reader, const Replica& replica, const Selection& selection,
            std::span<const Target> targets, std::byte* to)
      : replica(replica), selection(selection), reader_(reader), targets_(targets), to_(to) {}

  bool needs(const Field& field) const {
    return std::any_of(targets_.begin(), targets_.end(),
                       [&](const Target& t) { return overlap(t, field).bytes > 0; });
  }

  // Fresh memory costs about as much to map as its data does to fetch, so let the two overlap.
  void while_waiting(uint64_t bytes) override {
    uint64_t end = 0;
    for (const Target& t : targets_)
      end = std::max(end, t.to + (selection.elements() - 1) * t.stride + t.bytes);
    bytes = std::min(bytes, end - prepared_bytes_);
    if (bytes >= kLargeBytes) prepare_for_writing(to_ + prepared_bytes_, bytes);
    prepared_bytes_ += bytes;
  }

  // A tile that is one run of the result is read straight into it.
  std::byte* place_for(size_t position) override {
    const std::span<const Visit> visits = reader_.missing_visits_[position];
    if (visits.size() > 1 || selection.kind() == Selection::Kind::kPoints) return nullptr;
    const Target* target = only_target(replica.field_of(visits[0].tile));
    if (target == nullptr) return nullptr;
    const Selection::Piece whole = selection.piece(visits[0].piece);
    const Box tile = replica.box_of(visits[0].tile);
    const Dims strides = packed_strides(tile.size, replica.manifest.layout.order, 1);
    uint64_t offset = whole.offset;
    for (size_t a = 0; a < strides.size(); ++a) {
      const uint64_t first = whole.slab[a].count_below(tile.start[a]);
      if (whole.slab[a].count_below(tile.end(a)) - first != tile.size[a]) return nullptr;
      if (tile.size[a] > 1 && strides[a] != whole.strides[a]) return nullptr;
      offset += first * whole.strides[a];
    }
    return to_ + target->to + offset * target->stride;
  }

  void receive(size_t position, std::span<const std::byte> data, bool in_place) override {
    if (!in_place) extract(reader_.missing_visits_[position], data.data());
    // For a large tile that is read whole, the page cache does as well as ours would.
    if (in_place && data.size() >= kLargeBytes) return;
    const std::lock_guard lock(cache_mutex_);
    reader_.cache_.offer({replica.manifest.id, reader_.missing_[position]}, data.data(), data.size());
  }

  void extract(std::span<const Visit> visits, const std::byte* data) const {
    const Field& field = replica.field_of(visits.front().tile);
    const Box tile = replica.box_of(visits.front().tile);
    const Dims strides = packed_strides(tile.size, replica.manifest.layout.order, field.bytes);
    for (const Target& target : targets_) {
      const Target part = overlap(target, field);
      if (part.bytes > 0) extract(visits, data + part.from, tile, strides, part);
    }
  }

  const Replica& replica;
  const Selection& selection;

 private:
  // The part of a target that lies in a field, counted from the field's beginning.
  static Target overlap(const Target& target, const Field& field) {
    const uint64_t from = std::max(target.from, field.offset);
    const uint64_t end = std::min(target.from + target.bytes, field.offset + field.bytes);
    return {from - field.offset, end - std::min(end, from), target.to + from - target.from, target.stride};
  }

  // The target that packs just this field, if there is one. Targets do not overlap.
  const Target* only_target(const Field& field) const {
    const auto found = std::find_if(targets_.begin(), targets_.end(), [&](const Target& t) {
      return t.from == field.offset && t.bytes == field.bytes && t.stride == field.bytes;
    });
    return found != targets_.end() ? &*found : nullptr;
  }

  void extract(std::span<const Visit> visits, const std::byte* data, const Box& tile, const Dims& strides,
               const Target& part) const {
    for (const Visit& visit : visits) {
      if (selection.kind() == Selection::Kind::kPoints) {
        const uint64_t* point = selection.point(visit.piece);
        uint64_t offset = 0;
        for (size_t a = 0; a < strides.size(); ++a) offset += (point[a] - tile.start[a]) * strides[a];
        std::memcpy(to_ + part.to + visit.piece * part.stride, data + offset, part.bytes);
      } else {
        const Selection::Piece piece = selection.piece(visit.piece);
        SlabCopy copy{piece, tile, strides, part.bytes, part.stride, {}};
        copy.run(0, data, to_ + part.to + piece.offset * part.stride);
      }
    }
  }

  ReplicaReader& reader_;
  std::span<const Target> targets_;
  std::byte* to_;
  uint64_t prepared_bytes_ = 0;
  std::mutex cache_mutex_;
};

void ReplicaReader::read(const Replica& replica, const Selection& selection, std::span<const Target> targets,
                         std::byte* to) {
  Extractor extractor(*this, replica, selection, targets, to);
  visits_.clear();
  cache_.begin_read();
  try {
    for (size_t field = 0; field < replica.fields.size(); ++field) {
      if (extractor.needs(replica.fields[field])) add_visits(field * replica.tiles_per_field, extractor);
    }
    serve_visits(extractor);
  } catch (const std::exception&) {
    loader_.close_files();  // the fault may lie with a descriptor and not with the file
    throw;
  }
}

void ReplicaReader::add_visits(uint64_t first_tile, Extractor& extractor) {
  const TileGrid& grid = extractor.replica.grid;
  const Selection& selection = extractor.selection;
  for (uint64_t piece = 0, pieces = selection.pieces(); piece < pieces; ++piece) {
    if (selection.kind() != Selection::Kind::kPoints) {
      add_slab_visits(first_tile, piece, extractor);
      continue;
    }
    uint64_t tile = first_tile;
    for (size_t a = 0; a < grid.counts().size(); ++a) {
      tile += grid.locate(a, selection.point(piece)[a]) * grid.number_stride(a);
    }
    visits_.push_back({tile, piece});
    if (visits_.size() == kVisitsAtOnce) serve_visits(extractor);
  }
}

// Steps through the tiles that hold a selected element, skipping those that fall between strides.
void ReplicaReader::add_slab_visits(uint64_t first_tile, uint64_t piece, Extractor& extractor) {
  const TileGrid& grid = extractor.replica.grid;
  const Layout& layout = grid.layout();
  const Slab slab = extractor.selection.piece(piece).slab;
  Dims first;
  for (size_t a = 0; a < slab.size(); ++a) first.push_back(grid.locate(a, slab[a].at(0)));
  Dims position = first;
  for (size_t moved = 1; moved > 0;) {
    visits_.push_back({first_tile + grid.number(position), piece});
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
    if (missing_.size() == kTilesAtOnce) load_missing(extractor);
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
