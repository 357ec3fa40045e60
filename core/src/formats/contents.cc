#include "core/src/formats/contents.h"

#include "core/src/kernels/checksum.h"

namespace sds {

bool StoredArray::is_same(const StoredArray& other) const {
  return source == other.source && address == other.address && shape == other.shape &&
         element_bytes == other.element_bytes;
}

uint64_t StoredArray::fingerprint() const {
  const uint64_t numbers[] = {source.inode,
                              source.size,
                              static_cast<uint64_t>(source.mtime_ns),
                              static_cast<uint64_t>(source.ctime_ns),
                              address,
                              element_bytes};
  const uint64_t seed =
      checksum(shape.begin(), shape.size() * sizeof(uint64_t), checksum(numbers, sizeof numbers));
  return checksum(source.path.data(), source.path.size(), seed);
}

uint64_t StoredArray::decoding_key() const {
  const uint64_t seed =
      checksum(max_shape.begin(), max_shape.size() * sizeof(uint64_t), fingerprint() + signature());
  return checksum(filter_parameters.data(), filter_parameters.size() * sizeof(uint32_t), seed);
}

ChunkCover StoredArray::cover_of(const Box& box) const {
  ChunkCover cover{static_cast<double>(element_bytes), 1};
  const Dims& cell = chunk_shape();
  for (size_t a = 0; a < cell.size(); ++a) {
    const uint64_t first = box.start[a] / cell[a];
    const uint64_t count = ceil_div(box.end(a), cell[a]) - first;
    cover.bytes *= static_cast<double>(count) * cell[a];
    cover.hash = (cover.hash + first + (count << 24)) * 0x9e3779b97f4a7c15;
  }
  return cover;
}

ChunkCover StoredArray::cover_of(const Selection& selection) const {
  ChunkCover cover = cover_of(selection.bounds());
  cover.taken_share = static_cast<double>(selection.elements()) * element_bytes / cover.bytes;
  return cover;
}

bool StoredArray::has_undefined_in(const Box& box) const {
  return std::any_of(undefined.begin(), undefined.end(), [&](const Box& hole) { return hole.overlaps(box); });
}

std::optional<uint64_t> ColumnGroup::offset_of(const StoredArray& array) const {
  if (source != array.source || rows != array.shape[0]) return std::nullopt;
  for (const Member& column : columns) {
    if (column.address == array.address && column.bytes == array.row_bytes()) return column.offset;
  }
  return std::nullopt;
}

Series::Series(const Dataset& stored, std::vector<Step> unsorted)
    : shape(stored.shape), element_bytes(stored.element_bytes), steps(std::move(unsorted)) {
  std::sort(steps.begin(), steps.end(), [](auto& a, auto& b) { return a.source_key < b.source_key; });
  steps.shrink_to_fit();
}

std::span<const Step> Series::steps_of(uint64_t source_key) const {
  const auto first =
      std::partition_point(steps.begin(), steps.end(), [&](auto& s) { return s.source_key < source_key; });
  return {first,
          std::partition_point(first, steps.end(), [&](auto& s) { return s.source_key == source_key; })};
}

const Step* Series::step_of(const StoredArray& array) const {
  const bool new_axis = adds_axis_to(array);
  if (element_bytes != array.element_bytes ||
      !std::equal(shape.begin() + 1, shape.end(), array.shape.begin() + (new_axis ? 0 : 1),
                  array.shape.end()))
    return nullptr;
  const uint64_t fingerprint = array.fingerprint();
  const uint64_t length = new_axis ? 1 : array.shape[0];
  for (const Step& step : steps_of(array.source.key())) {
    if (step.fingerprint == fingerprint && step.first < shape[0] && length <= shape[0] - step.first)
      return &step;
  }
  return nullptr;
}

Contents contents_of(const Dataset& stored, std::vector<Step> steps) {
  if (!steps.empty()) return Series(stored, std::move(steps));
  if (stored.group) return ColumnGroup{stored.source, stored.shape[0], stored.members};
  return StoredArray{stored};
}

}  // namespace sds
