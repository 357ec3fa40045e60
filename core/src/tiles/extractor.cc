#include "core/src/tiles/extractor.h"

#include <cstring>

#include "core/src/kernels/copy.h"

namespace sds {
namespace {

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

// The part of a target that lies in a field, counted from the field's beginning.
Target overlap(const Target& target, const Field& field) {
  const uint64_t from = std::max(target.from, field.offset);
  const uint64_t end = std::min(target.from + target.bytes, field.offset + field.bytes);
  return {from - field.offset, end - std::min(end, from), target.to + from - target.from, target.stride};
}

}  // namespace

bool Extractor::needs(const Field& field) const {
  return std::any_of(targets_.begin(), targets_.end(),
                     [&](const Target& t) { return overlap(t, field).bytes > 0; });
}

std::span<std::byte> Extractor::result() const {
  uint64_t end = 0;
  for (const Target& t : targets_)
    end = std::max(end, t.to + (selection_.elements() - 1) * t.stride + t.bytes);
  return {to_, end};
}

double Extractor::taken_share(std::span<const Visit> visits, const Dims* shape) const {
  if (selection_.kind() != Selection::Kind::kSlab) return 0;
  double share = 1;
  const Box tile = tiling_.box_of(visits[0].tile);
  for (size_t a = 0; a < tile.size.size(); ++a) {
    const Range& range = selection_.typical_piece()[a];
    const uint64_t end = shape != nullptr ? std::min(tile.end(a), (*shape)[a]) : tile.end(a);
    share *= static_cast<double>(range.count_below(end) - range.count_below(tile.start[a])) /
             (end - tile.start[a]);
  }
  return share;
}

std::byte* Extractor::place_of(std::span<const Visit> visits) const {
  if (visits.size() > 1 || selection_.kind() == Selection::Kind::kPoints) return nullptr;
  const Field& field = tiling_.field_of(visits[0].tile);
  // It has to pack just this field. Targets do not overlap.
  const auto target = std::find_if(targets_.begin(), targets_.end(), [&](const Target& t) {
    return t.from == field.offset && t.bytes == field.bytes && t.stride == field.bytes;
  });
  if (target == targets_.end()) return nullptr;
  const Selection::Piece whole = selection_.piece(visits[0].piece);
  const Box tile = tiling_.box_of(visits[0].tile);
  const Dims strides = packed_strides(tile.size, tiling_.grid.layout().order, 1);
  uint64_t offset = whole.offset;
  for (size_t a = 0; a < strides.size(); ++a) {
    const uint64_t first = whole.slab[a].count_below(tile.start[a]);
    if (whole.slab[a].count_below(tile.end(a)) - first != tile.size[a]) return nullptr;
    if (tile.size[a] > 1 && strides[a] != whole.strides[a]) return nullptr;
    offset += first * whole.strides[a];
  }
  return to_ + target->to + offset * target->stride;
}

std::vector<Box> Extractor::boxes_in_tile(std::span<const Visit> visits) const {
  const Box tile = tiling_.box_of(visits[0].tile);
  std::vector<Box> boxes;
  for (const Visit& visit : visits) {
    const Slab slab = selection_.piece(visit.piece).slab;
    Box box;
    for (size_t a = 0; a < slab.size(); ++a) {
      const uint64_t first = slab[a].count_below(tile.start[a]);
      const Range taken = slab[a].slice(first, slab[a].count_below(tile.end(a)) - first);
      box.start.push_back(taken.at(0) - tile.start[a]);
      box.size.push_back(taken.length > 0 ? taken.span() : 0);
    }
    if (product(box.size) > 0) boxes.push_back(box);
  }
  return boxes;
}

void Extractor::extract(std::span<const Visit> visits, const std::byte* data) const {
  const Field& field = tiling_.field_of(visits.front().tile);
  const Box tile = tiling_.box_of(visits.front().tile);
  const Dims strides = packed_strides(tile.size, tiling_.grid.layout().order, field.bytes);
  for (const Target& target : targets_) {
    const Target part = overlap(target, field);
    if (part.bytes > 0) extract(visits, data + part.from, tile, strides, part);
  }
}

void Extractor::fill(std::span<const Visit> visits, const std::byte* element) const {
  const Box tile = tiling_.box_of(visits.front().tile);
  for (const Target& target : targets_)
    extract(visits, element + target.from, tile, Dims(tile.size.size(), 0), target);
}

void Extractor::extract(std::span<const Visit> visits, const std::byte* data, const Box& tile,
                        const Dims& strides, const Target& part) const {
  for (const Visit& visit : visits) {
    if (selection_.kind() == Selection::Kind::kPoints) {
      const uint64_t* point = selection_.point(visit.piece);
      uint64_t offset = 0;
      for (size_t a = 0; a < strides.size(); ++a) offset += (point[a] - tile.start[a]) * strides[a];
      std::memcpy(to_ + part.to + visit.piece * part.stride, data + offset, part.bytes);
    } else {
      const Selection::Piece piece = selection_.piece(visit.piece);
      SlabCopy copy{piece, tile, strides, part.bytes, part.stride, {}};
      copy.run(0, data, to_ + part.to + piece.offset * part.stride);
    }
  }
}

}  // namespace sds
