#include "core/src/parsers/hdf5/index_search.h"

namespace sds {

std::optional<Cursor> IndexSearch::checked(uint64_t address, uint64_t bytes) const {
  MetadataBlocks::Block* block = blocks.find(address, bytes + sizeof(uint32_t));
  if (block == nullptr) return std::nullopt;
  if (!block->checked) checked_block(block->bytes);
  block->checked = true;
  return Cursor(Bytes(block->bytes).first(bytes), layout.format);
}

ChunkPlace IndexSearch::take_entry(Cursor& cursor, uint64_t entry_bytes) const {
  const uint64_t address_bytes = layout.format.address_bytes;
  require_format(array.filters.empty() ? entry_bytes == address_bytes : entry_bytes > address_bytes + 4);
  ChunkPlace place{cursor.address(), layout.single.bytes};
  if (array.filters.empty()) return place;
  place.bytes = cursor.number(entry_bytes - address_bytes - 4);
  place.skipped_filters = cursor.number(4);
  return place;
}

uint64_t IndexSearch::number_of(const Dims& position, size_t slowest) const {
  uint64_t number = position[slowest];
  for (size_t a = 0; a < position.size(); ++a) {
    if (a == slowest) continue;
    const uint64_t most = ceil_div(array.max_shape[a], array.chunk[a]);
    require_format(!__builtin_mul_overflow(number, most, &number) &&
                   !__builtin_add_overflow(number, position[a], &number));
  }
  return number;
}

IndexSearch::Found IndexSearch::find(const Dims& position) const {
  using enum DataLayout::Kind;
  if (layout.kind == kTreeV1) return find_in_tree_v1(*this, position);
  if (layout.kind == kTreeV2) return find_in_tree_v2(*this, position);
  if (layout.kind == kFixedArray) return find_in_fixed_array(*this, position);
  if (layout.kind == kExtensibleArray) return find_in_extensible_array(*this, position);
  if (layout.kind != kImplicit) {
    require_format(position == Dims(position.size(), 0));
    return layout.single;
  }
  const uint64_t number = number_of(position, 0);
  require_format(array.filters.empty() && layout.format.holds(layout.address, 0) &&
                 number <= layout.format.end / layout.single.bytes);
  return ChunkPlace{layout.address + number * layout.single.bytes, layout.single.bytes};
}

std::vector<ChunkPlace> find_chunks(const Storage& storage, const IndexSearch& search,
                                    std::span<const uint64_t> numbers) {
  const StoredArray& array = search.array;
  const Dims& chunk = array.chunk_shape();
  std::vector<ChunkPlace> places(numbers.size());
  std::vector<bool> found(numbers.size());
  Dims position = chunk;
  do {
    for (size_t i = 0; i < numbers.size(); ++i) {
      if (found[i]) continue;
      bool at_edge = false;
      uint64_t rest = numbers[i];
      for (size_t a = chunk.size(); a-- > 0;) {
        const uint64_t count = ceil_div(array.shape[a], chunk[a]);
        position[a] = rest % count;
        rest /= count;
        at_edge = at_edge || (position[a] + 1) * chunk[a] > array.shape[a];
      }
      const IndexSearch::Found place = search.find(position);
      if (!place) continue;
      require_format(place->address == kNoAddress ||
                     (place->bytes > 0 && search.layout.format.holds(place->address, place->bytes)));
      places[i] = *place;
      if (at_edge && search.layout.edges_are_unfiltered) places[i].skipped_filters = UINT32_MAX;
      found[i] = true;
    }
  } while (search.blocks.load_missing(storage, search.layout.format));
  return places;
}

}  // namespace sds
