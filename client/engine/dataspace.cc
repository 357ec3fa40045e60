#include "client/engine/dataspace.h"

namespace sds {
namespace {

constexpr int64_t kMaxCoordinates = 32 << 20;  // 256 MiB while the read lasts

// HDF5 applies a dataspace's offset to the bounds it reports, but not to the coordinates.
void move_to(std::vector<uint64_t>& coordinates, size_t rank, const uint64_t* low) {
  for (size_t axis = 0; axis < rank; ++axis) {
    uint64_t least = UINT64_MAX;
    for (size_t at = axis; at < coordinates.size(); at += rank) least = std::min(least, coordinates[at]);
    for (size_t at = axis; at < coordinates.size() && least != low[axis]; at += rank)
      coordinates[at] += low[axis] - least;
  }
}

std::optional<Selection> irregular(const Hdf5& hdf5, Id space, size_t rank, bool points, int64_t elements,
                                   const uint64_t* low) {
  const int64_t count = points ? elements : hdf5.H5Sget_select_hyper_nblocks(space);
  const int64_t width = static_cast<int64_t>(rank) * (points ? 1 : 2);
  if (count <= 0 || count > kMaxCoordinates / width) return std::nullopt;
  std::vector<uint64_t> coordinates(count * width);
  const auto list = points ? hdf5.H5Sget_select_elem_pointlist : hdf5.H5Sget_select_hyper_blocklist;
  if (list(space, 0, count, coordinates.data()) < 0) return std::nullopt;
  move_to(coordinates, rank, low);
  return points ? Selection::points(rank, std::move(coordinates))
                : Selection::blocks(rank, std::move(coordinates));
}

}  // namespace

bool Dataspace::describe(const Hdf5& hdf5, Id space) {
  uint64_t sizes[kMaxRank];
  sizes[0] = 1;
  const int axes = hdf5.H5Sget_simple_extent_dims(space, sizes, nullptr);
  const int64_t elements = hdf5.H5Sget_select_npoints(space);
  if (axes < 0 || elements < 0) return false;
  const size_t rank = std::max(axes, 1);
  for (size_t axis = 0; axis < rank; ++axis) extent.push_back(sizes[axis]);
  if (elements == 0) return true;
  const int kind = hdf5.H5Sget_select_type(space);
  if (kind == h5::kAll) {
    select_all(extent);
    return true;
  }

  uint64_t low[kMaxRank];
  uint64_t high[kMaxRank];
  if (axes == 0 || hdf5.H5Sget_select_bounds(space, low, high) < 0) return false;
  if (kind == h5::kHyperslabs && hdf5.H5Sis_regular_hyperslab(space) > 0) {
    uint64_t start[kMaxRank];
    uint64_t stride[kMaxRank];
    uint64_t count[kMaxRank];
    uint64_t block[kMaxRank];
    if (hdf5.H5Sget_regular_hyperslab(space, start, stride, count, block) < 0) return false;
    Slab slab;
    for (size_t a = 0; a < rank; ++a) slab.push_back(Range::hyperslab(low[a], stride[a], count[a], block[a]));
    selection = Selection(slab);
  } else if (auto listed = irregular(hdf5, space, rank, kind == h5::kPoints, elements, low)) {
    selection = std::move(*listed);
  } else {
    return false;
  }
  for (size_t a = 0; a < rank; ++a) {
    if (low[a] > high[a] || high[a] >= extent[a] || selection.bounds().end(a) != high[a] + 1) return false;
  }
  return selection.elements() == static_cast<uint64_t>(elements);
}

void Dataspace::select_all(const Dims& whole) {
  extent = whole;
  selection = Selection(slab_of({{Dims(whole.size(), 0), whole}}));
}

std::optional<uint64_t> Dataspace::packed_offset() const {
  if (selection.elements() == 0) return 0;
  if (selection.kind() != Selection::Kind::kSlab) return std::nullopt;
  uint64_t first = 0;
  uint64_t last = 0;
  for (size_t a = 0; a < extent.size(); ++a) {
    first = first * extent[a] + selection.bounds().start[a];
    last = last * extent[a] + selection.bounds().end(a) - 1;
  }
  return last - first + 1 == selection.elements() ? std::optional(first) : std::nullopt;
}

bool Dataspace::repeats_points() const {
  if (selection.kind() != Selection::Kind::kPoints) return false;
  std::vector<uint64_t> positions(selection.elements());
  for (size_t i = 0; i < positions.size(); ++i) {
    for (size_t a = 0; a < extent.size(); ++a)
      positions[i] = positions[i] * extent[a] + selection.point(i)[a];
  }
  std::sort(positions.begin(), positions.end());
  return std::adjacent_find(positions.begin(), positions.end()) != positions.end();
}

}  // namespace sds
