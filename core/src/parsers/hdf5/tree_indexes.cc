// The two indexes that are B-trees, ordered by the chunks' positions.
#include <bit>
#include <compare>
#include <cstring>

#include "core/src/parsers/hdf5/index_search.h"

namespace sds {
namespace {

// Compares a stored position, of 8 bytes for each axis, with the wanted one.
std::strong_ordering compare_stored(const std::byte* stored, const Dims& wanted) {
  for (const uint64_t coordinate : wanted) {
    uint64_t value = 0;
    std::memcpy(&value, stored, sizeof value);
    if (value != coordinate) return value <=> coordinate;
    stored += sizeof value;
  }
  return std::strong_ordering::equal;
}

// How many of `count` positions, `stride` bytes apart, are not past the wanted one.
uint64_t count_up_to(const std::byte* first, uint64_t stride, uint64_t count, const Dims& wanted) {
  uint64_t low = 0;
  while (count > 0) {
    const uint64_t half = count / 2;
    const bool is_passed = std::is_lteq(compare_stored(first + (low + half) * stride, wanted));
    low += is_passed ? half + 1 : 0;
    count = is_passed ? count - half - 1 : half;
  }
  return low;
}

// This tree has no checksums. With keys that are out of order or off the grid, HDF5 might find other chunks.
void check_keys(Cursor keys, uint64_t entries, const IndexSearch& search) {
  Dims before;
  for (uint64_t i = 0; i <= entries; ++i) {
    keys.skip(i > 0 ? search.layout.format.address_bytes + 8 : 8);
    Dims key;
    for (size_t a = 0; a <= search.array.chunk.size(); ++a) {
      key.push_back(keys.number(8));
      require_format(
          key[a] % (a < search.array.chunk.size() ? search.array.chunk[a] : search.array.element_bytes) == 0);
    }
    require_format(i == entries || key.back() == 0);
    require_format(std::lexicographical_compare(before.begin(), before.end(), key.begin(), key.end()));
    before = key;
  }
}

// The widths of the two counts that follow a pointer to a child, in a node at this height.
std::pair<uint64_t, uint64_t> count_widths(uint64_t height, uint64_t room, uint64_t record_bytes,
                                           uint64_t address_bytes) {
  const auto width_of = [](uint64_t most) { return (std::bit_width(most | 1) - 1) / 8 + uint64_t{1}; };
  uint64_t below = room / record_bytes;  // the most records in a subtree
  std::pair<uint64_t, uint64_t> widths{width_of(below), 0};
  for (uint64_t level = 1; level < height; ++level) {
    const uint64_t pointer_bytes = address_bytes + widths.first + widths.second;
    const uint64_t most = (room - pointer_bytes) / (record_bytes + pointer_bytes);
    below = (most + 1) * below + most;
    widths.second = width_of(below);
  }
  return widths;
}

}  // namespace

// A node has keys with children between them. A key is a chunk's size, its skipped filters and its first
// element.
IndexSearch::Found find_in_tree_v1(const IndexSearch& search, const Dims& position) {
  const FileFormat& format = search.layout.format;
  Dims wanted;
  for (size_t a = 0; a < position.size(); ++a) wanted.push_back(position[a] * search.array.chunk[a]);
  require_format(wanted.size() < kMaxRank);
  wanted.push_back(0);  // within the element
  const uint64_t key_bytes = 8 + 8 * wanted.size();
  const uint64_t stride = key_bytes + format.address_bytes;
  const uint64_t opening_bytes = 8 + 2 * format.address_bytes;
  for (uint64_t address = search.layout.address, above = UINT64_MAX;;) {
    MetadataBlocks::Block* block =
        search.blocks.find(address, opening_bytes + format.tree_entries * stride + key_bytes);
    if (block == nullptr) return std::nullopt;
    Cursor node(block->bytes, format);
    const uint64_t level = node.expect("TREE\1").number(1);
    const uint64_t entries = node.number(2);
    require_format(entries <= format.tree_entries && (above == UINT64_MAX || level + 1 == above));
    if (entries == 0) return ChunkPlace();
    node.skip(2 * format.address_bytes);
    if (!block->checked) check_keys(node, entries, search);
    block->checked = true;
    const std::byte* first = block->bytes.data() + opening_bytes + 8;
    const uint64_t passed = count_up_to(first, stride, entries + 1, wanted);
    if (passed == 0 || passed > entries) return ChunkPlace();
    ChunkPlace place;
    place.bytes = node.skip((passed - 1) * stride).number(4);
    place.skipped_filters = node.number(4);
    place.address = address = node.skip(key_bytes - 8).address();
    if (level == 0)
      return std::is_eq(compare_stored(first + (passed - 1) * stride, wanted)) ? place : ChunkPlace();
    above = level;
  }
}

// Every node has records: an entry, and the chunk's position. Above the leaves, pointers to children follow.
IndexSearch::Found find_in_tree_v2(const IndexSearch& search, const Dims& position) {
  constexpr uint64_t kNodeOpeningBytes = 6;
  const FileFormat& format = search.layout.format;
  const uint64_t type = search.array.filters.empty() ? 10 : 11;
  const auto expect_opening = [&](Cursor& cursor, std::string_view signature) {
    require_format(cursor.expect(signature).number(1) == 0 && cursor.number(1) == type);
  };
  auto header = search.checked(search.layout.address,
                               kNodeOpeningBytes + 12 + format.address_bytes + format.length_bytes);
  if (!header) return std::nullopt;
  expect_opening(*header, "BTHD");
  const uint64_t node_bytes = header->number(4);
  const uint64_t record_bytes = header->number(2);
  uint64_t height = header->number(2);
  uint64_t address = header->skip(2).address();
  uint64_t records = header->number(2);
  require_format(record_bytes > 8 * position.size() && node_bytes >= 64 && height < 32);
  const uint64_t entry_bytes = record_bytes - 8 * position.size();
  for (; records > 0; --height) {
    const auto [own_width, total_width] =
        count_widths(height, node_bytes - kNodeOpeningBytes - 4, record_bytes, format.address_bytes);
    const uint64_t pointer_bytes = height > 0 ? format.address_bytes + own_width + total_width : 0;
    auto node =
        search.checked(address, kNodeOpeningBytes + records * record_bytes + (records + 1) * pointer_bytes);
    if (!node) return std::nullopt;
    expect_opening(*node, height > 0 ? "BTIN" : "BTLF");
    const Bytes stored = node->take(records * record_bytes);
    const uint64_t passed = count_up_to(stored.data() + entry_bytes, record_bytes, records, position);
    if (passed > 0 &&
        std::is_eq(compare_stored(&stored[(passed - 1) * record_bytes + entry_bytes], position)))
      return search.take_entry(Cursor(stored, format).skip((passed - 1) * record_bytes), entry_bytes);
    if (height == 0) break;
    address = node->skip(passed * pointer_bytes).address();
    records = node->number(own_width);
  }
  return ChunkPlace();
}

}  // namespace sds
