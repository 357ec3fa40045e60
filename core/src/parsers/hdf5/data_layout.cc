#include "core/src/parsers/hdf5/data_layout.h"

#include <algorithm>
#include <functional>

#include "core/src/kernels/checksum.h"

namespace sds {
namespace {

enum MessageType {
  kTypeMessage = 0x03,
  kOldFillMessage = 0x04,
  kFillMessage = 0x05,
  kLayoutMessage = 0x08,
  kFiltersMessage = 0x0b,
  kContinuation = 0x10,
  kTreeWidths = 0x13,
  kCacheImage = 0x18
};
enum LayoutClass { kContiguousClass = 1, kChunkedClass = 2 };

constexpr uint64_t kIsShared = 0x10000;  // is added to the type of a message that only points to its contents
constexpr uint64_t kMaxHeaderBytes = 16 << 20;
constexpr size_t kMaxHeaderBlocks = 1024;

std::vector<std::byte> read_block(const Storage& storage, const FileFormat& format, uint64_t address,
                                  uint64_t bytes) {
  require_format(bytes <= kMaxHeaderBytes && format.holds(address, bytes));
  std::vector<std::byte> block(bytes);
  storage.read(format.base + address, block.data(), bytes);
  return block;
}

// Calls `visit(type, message)` until it returns false.
void for_each_message(const Storage& storage, const FileFormat& format, uint64_t address,
                      const std::function<bool(uint64_t, Cursor)>& visit) {
  constexpr uint64_t kLongestPrefix = 34;
  require_format(format.holds(address, 1));
  const auto start = read_block(storage, format, address, std::min(kLongestPrefix, format.end - address));
  Cursor prefix(start, format);
  const bool modern = prefix.next_is("OHDR\2");
  const uint64_t flags = modern ? prefix.skip(5).number(1) : 0;
  uint64_t first_bytes = 0;
  if (modern) {
    first_bytes =
        prefix.skip(((flags & 0x20) != 0 ? 16 : 0) + ((flags & 0x10) != 0 ? 4 : 0)).number(1 << (flags & 3));
  } else {
    first_bytes = prefix.expect("\1").skip(7).number(4);
    prefix.skip(4);
  }
  require_format(first_bytes <= kMaxHeaderBytes);
  const uint64_t prefix_bytes = start.size() - prefix.left();
  const uint64_t after_size =
      modern ? ((flags & 0x04) != 0 ? 3 : 1) : 4;  // the flags, and a number or padding
  const size_t type_bytes = modern ? 1 : 2;
  std::vector<std::pair<uint64_t, uint64_t>> blocks{{address, prefix_bytes + first_bytes + (modern ? 4 : 0)}};
  for (size_t i = 0; i < blocks.size(); ++i) {
    require_format(i < kMaxHeaderBlocks);
    const auto block = read_block(storage, format, blocks[i].first, blocks[i].second);
    Cursor messages(modern ? checked_block(block) : block, format);
    i == 0 ? messages.skip(prefix_bytes) : messages.expect(modern ? "OCHK" : "");
    while (messages.left() >= type_bytes + 2 + after_size) {
      const uint64_t type = messages.number(type_bytes);
      const uint64_t bytes = messages.number(2);
      const bool shared = (messages.number(1) & 2) != 0;
      Cursor message(messages.skip(after_size - 1).take(bytes), format);
      if (type == kContinuation) {
        const uint64_t next = message.address();
        blocks.emplace_back(next, message.length());
      } else if (!visit(shared ? type + kIsShared : type, message)) {
        return;
      }
    }
  }
}

FileFormat read_format(const Storage& storage, uint64_t file_bytes) {
  constexpr uint64_t kSuperblockBytes = 64;  // of which none has fewer, with an array behind it
  FileFormat format;
  std::vector<std::byte> block;
  for (;; format.base = std::max<uint64_t>(512, 2 * format.base)) {
    require_format(format.base < file_bytes);
    format.end = file_bytes - format.base;
    block = read_block(storage, format, 0, kSuperblockBytes);
    if (Cursor(block, format).next_is("\x89HDF\r\n\x1a\n")) break;
  }
  Cursor fields(block, format);
  const uint64_t version = fields.skip(8).number(1);
  format.address_bytes = fields.skip(version < 2 ? 4 : 0).number(1);
  format.length_bytes = fields.number(1);
  require_format(version <= 3 && format.address_bytes >= 2 && format.address_bytes <= 8);
  fields.skip(version < 2 ? 9 : 1);
  if (version == 1) format.tree_entries = 2 * (fields.number(4) & 0xffff);
  const uint64_t written_base = fields.address();  // a user block may have been put in front since
  const uint64_t extension = fields.address();
  format.end = std::min(format.end, fields.address() - written_base);
  if (version < 2 || extension == kNoAddress) return format;
  for_each_message(storage, format, extension, [&](uint64_t type, Cursor message) {
    require_format(type != kCacheImage);  // the metadata at its addresses may then be out of date
    if (type == kTreeWidths) format.tree_entries = 2 * message.skip(1).number(2);
    return true;
  });
  return format;
}

void expect_chunk_shape(Cursor& message, uint64_t axes, size_t side_bytes, const StoredArray& array) {
  require_format(!array.chunk.empty() && axes == array.chunk.size() + 1);
  for (const uint64_t side : array.chunk) require_format(message.number(side_bytes) == side);
  require_format(message.number(side_bytes) == array.element_bytes);
}

void parse_index(Cursor& message, const StoredArray& array, DataLayout& layout) {
  constexpr uint64_t kParameterBytes[] = {0, 0, 0,
                                          1, 5, 6};  // by kind; each index repeats them in its header
  const uint64_t flags = message.number(1);
  const uint64_t axes = message.number(1);
  expect_chunk_shape(message, axes, message.number(1), array);
  const uint64_t kind = message.number(1);
  require_format(flags <= 3 && kind >= 1 && kind < std::size(kParameterBytes));
  layout.kind = static_cast<DataLayout::Kind>(kind);
  layout.edges_are_unfiltered = (flags & 1) != 0;
  if (layout.kind == DataLayout::Kind::kSingleChunk && (flags & 2) != 0) {
    layout.single.bytes = message.length();
    layout.single.skipped_filters = message.number(4);
  }
  layout.address = message.skip(kParameterBytes[kind]).address();
}

void parse_layout(Cursor message, const StoredArray& array, DataLayout& layout) {
  const uint64_t version = message.number(1);
  require_format(version >= 1 && version <= 5);
  uint64_t axes = version < 3 ? message.number(1) : 0;
  const uint64_t layout_class = message.number(1);
  require_format(layout_class == (array.chunk.empty() ? kContiguousClass : kChunkedClass));
  layout.single.bytes = array.chunk_bytes();
  if (version < 3) message.skip(5);
  if (layout_class == kContiguousClass) {
    layout.address = message.address();
    require_format(version < 3 || message.length() == layout.single.bytes);
  } else if (version > 3) {
    parse_index(message, array, layout);
  } else {
    if (version == 3) axes = message.number(1);
    layout.kind = DataLayout::Kind::kTreeV1;
    layout.address = message.address();
    expect_chunk_shape(message, axes, 4, array);
  }
  layout.single.address = layout.address;
}

}  // namespace

DataLayout read_data_layout(const Storage& storage, const StoredArray& array) {
  DataLayout layout;
  layout.format = read_format(storage, array.source.size);
  bool found = false;
  for_each_message(storage, layout.format, array.address, [&](uint64_t type, Cursor message) {
    found = type == kLayoutMessage;
    if (found) parse_layout(message, array, layout);
    return !found;
  });
  require_format(found);
  return layout;
}

uint64_t read_encoding(const Storage& storage, const StoredArray& array, const DataLayout& layout) {
  uint64_t sum = array.signature();
  for_each_message(storage, layout.format, array.address, [&](uint64_t type, Cursor message) {
    const uint64_t kind = type % kIsShared;
    if (kind != kTypeMessage && kind != kOldFillMessage && kind != kFillMessage && kind != kFiltersMessage)
      return true;
    // A replica holds raw bytes, so a committed type that has changed behind its pointer does no harm.
    require_format(type == kind || kind == kTypeMessage);
    const Bytes contents = message.take(message.left());
    sum += checksum(contents.data(), contents.size(), type);
    return true;
  });
  return sum | 1;
}

}  // namespace sds
