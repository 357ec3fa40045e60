// The two indexes that are arrays of entries: fixed, and extensible along one axis. Long ones are cut into
// pages, each with its own checksum, and a bitmap tells which pages were ever written.
#include <bit>

#include "core/src/parsers/hdf5/index_search.h"

namespace sds {
namespace {

using Found = IndexSearch::Found;

constexpr uint64_t kOpeningBytes = 6;  // the signature, the version and whether entries have filters
constexpr uint64_t kPageChecksumBytes = 4;

Cursor& expect_opening(Cursor& cursor, std::string_view signature, const IndexSearch& search) {
  require_format(cursor.expect(signature).number(1) == 0 &&
                 cursor.number(1) == (search.array.filters.empty() ? 0 : 1));
  return cursor;
}

// Of a block below the header, which it names.
std::optional<Cursor> open_block(const IndexSearch& search, std::string_view signature, uint64_t address,
                                 uint64_t body_bytes) {
  auto block = search.checked(address, kOpeningBytes + search.layout.format.address_bytes + body_bytes);
  if (block) require_format(expect_opening(*block, signature, search).address() == search.layout.address);
  return block;
}

bool take_bit(Cursor bitmap, uint64_t bit) { return (bitmap.skip(bit / 8).number(1) << bit % 8 & 0x80) != 0; }

// The pages follow their block's opening, which has `body_bytes` of its own.
Found find_in_pages(const IndexSearch& search, uint64_t block, uint64_t body_bytes, uint64_t entries,
                    uint64_t page_entries, uint64_t entry_bytes, uint64_t number) {
  const uint64_t first =
      block + kOpeningBytes + search.layout.format.address_bytes + body_bytes + kPageChecksumBytes;
  const uint64_t page = number / page_entries;
  auto found = search.checked(first + page * (page_entries * entry_bytes + kPageChecksumBytes),
                              std::min(page_entries, entries - page * page_entries) * entry_bytes);
  return found ? Found(search.take_entry(found->skip(number % page_entries * entry_bytes), entry_bytes))
               : std::nullopt;
}

// After the entries in the index block itself, data blocks come in groups. Each group has twice the entries
// of the one before: its blocks are twice as long or twice as many, in turn. The index block points to the
// blocks of the first few groups, and to a super block for each later one.
class ExtensibleArray {
 public:
  ExtensibleArray(const IndexSearch& search, Cursor header)
      : search_(search), address_bytes_(search.layout.format.address_bytes) {
    entry_bytes_ = expect_opening(header, "EAHD", search).number(1);
    const uint64_t number_bits = header.number(1);
    own_entries_ = header.number(1);
    shortest_ = header.number(1);
    const uint64_t fewest_blocks = header.number(1);
    const uint64_t page_bits = header.number(1);
    written_ = header.skip(4 * search.layout.format.length_bytes).length();
    index_block_ = header.skip(search.layout.format.length_bytes).address();
    require_format(std::has_single_bit(shortest_) && std::has_single_bit(fewest_blocks) &&
                   number_bits >= 24 && number_bits <= 48 && page_bits <= 24);
    offset_bytes_ = ceil_div(number_bits, 8);
    page_entries_ = uint64_t{1} << page_bits;
    groups_ = 1 + number_bits - std::countr_zero(shortest_);
    direct_groups_ = uint64_t{2} * std::countr_zero(fewest_blocks);
    direct_blocks_ = 2 * (fewest_blocks - 1);
  }

  Found find(uint64_t number) const {
    if (number >= written_ || index_block_ == kNoAddress) return ChunkPlace();
    auto index = open_block(
        search_, "EAIB", index_block_,
        own_entries_ * entry_bytes_ + (direct_blocks_ + groups_ - direct_groups_) * address_bytes_);
    if (!index) return std::nullopt;
    if (number < own_entries_) return search_.take_entry(index->skip(number * entry_bytes_), entry_bytes_);
    index->skip(own_entries_ * entry_bytes_);
    number -= own_entries_;
    const uint64_t group = std::bit_width(number / shortest_ + 1) - 1;
    require_format(group < groups_);
    number -= ((uint64_t{1} << group) - 1) * shortest_;
    const uint64_t entries = shortest_ << (group + 1) / 2;
    if (group >= direct_groups_)
      return find_in_group(index->skip((direct_blocks_ + group - direct_groups_) * address_bytes_).address(),
                           blocks_of(group), entries, number);
    for (uint64_t earlier = 0; earlier < group; ++earlier) index->skip(blocks_of(earlier) * address_bytes_);
    return find_in_block(index->skip(number / entries * address_bytes_).address(), entries, number % entries);
  }

 private:
  static uint64_t blocks_of(uint64_t group) { return uint64_t{1} << group / 2; }

  Found find_in_group(uint64_t address, uint64_t blocks, uint64_t entries, uint64_t number) const {
    if (address == kNoAddress) return ChunkPlace();
    const uint64_t pages = entries > page_entries_ ? entries / page_entries_ : 0;
    const uint64_t bitmap_bytes = blocks * ceil_div(pages, 8);
    auto super = open_block(search_, "EASB", address, offset_bytes_ + bitmap_bytes + blocks * address_bytes_);
    if (!super) return std::nullopt;
    const Cursor bitmap = super->skip(offset_bytes_);
    const uint64_t block = super->skip(bitmap_bytes + number / entries * address_bytes_).address();
    if (pages == 0) return find_in_block(block, entries, number % entries);
    if (block == kNoAddress || !take_bit(bitmap, number / page_entries_)) return ChunkPlace();
    return find_in_pages(search_, block, offset_bytes_, entries, page_entries_, entry_bytes_,
                         number % entries);
  }

  Found find_in_block(uint64_t address, uint64_t entries, uint64_t number) const {
    if (address == kNoAddress) return ChunkPlace();
    auto block = open_block(search_, "EADB", address, offset_bytes_ + entries * entry_bytes_);
    return block ? Found(search_.take_entry(block->skip(offset_bytes_ + number * entry_bytes_), entry_bytes_))
                 : std::nullopt;
  }

  const IndexSearch& search_;
  uint64_t address_bytes_;
  uint64_t entry_bytes_;
  uint64_t offset_bytes_;
  uint64_t own_entries_;
  uint64_t shortest_;  // the entries of the first data block
  uint64_t page_entries_;
  uint64_t written_;  // no entry from this one on was ever set
  uint64_t index_block_;
  uint64_t groups_;
  uint64_t direct_groups_;
  uint64_t direct_blocks_;
};

}  // namespace

Found find_in_fixed_array(const IndexSearch& search, const Dims& position) {
  const FileFormat& format = search.layout.format;
  auto header =
      search.checked(search.layout.address, kOpeningBytes + 2 + format.length_bytes + format.address_bytes);
  if (!header) return std::nullopt;
  const uint64_t entry_bytes = expect_opening(*header, "FAHD", search).number(1);
  const uint64_t page_bits = header->number(1);
  const uint64_t entries = header->length();
  const uint64_t address = header->address();
  const uint64_t number = search.number_of(position, 0);
  require_format(page_bits <= 24 && number < entries && entries < uint64_t{1} << 48);
  if (address == kNoAddress) return ChunkPlace();
  const uint64_t page_entries = uint64_t{1} << page_bits;
  const uint64_t bitmap_bytes = entries > page_entries ? ceil_div(ceil_div(entries, page_entries), 8) : 0;
  auto block = open_block(search, "FADB", address, bitmap_bytes > 0 ? bitmap_bytes : entries * entry_bytes);
  if (!block) return std::nullopt;
  if (bitmap_bytes == 0) return search.take_entry(block->skip(number * entry_bytes), entry_bytes);
  if (!take_bit(*block, number / page_entries)) return ChunkPlace();
  return find_in_pages(search, address, bitmap_bytes, entries, page_entries, entry_bytes, number);
}

Found find_in_extensible_array(const IndexSearch& search, const Dims& position) {
  const FileFormat& format = search.layout.format;
  const auto header = search.checked(search.layout.address,
                                     kOpeningBytes + 6 + 6 * format.length_bytes + format.address_bytes);
  if (!header) return std::nullopt;
  const Dims& max_shape = search.array.max_shape;
  require_format(std::count(max_shape.begin(), max_shape.end(), kUnlimitedExtent) == 1);
  const size_t unlimited =
      std::find(max_shape.begin(), max_shape.end(), kUnlimitedExtent) - max_shape.begin();
  return ExtensibleArray(search, *header).find(search.number_of(position, unlimited));
}

}  // namespace sds
