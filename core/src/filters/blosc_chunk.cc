#include "core/src/filters/blosc_chunk.h"

#include <blosc2.h>

namespace sds {

// c-blosc2 is linked to these stand-ins. The program's settings would have it print and start threads, and
// the bytes of a chunk could have it look for plugins. Those that it brings are left out too.
char* blosc_getenv(const char* name) asm("__wrap_getenv");
void* blosc_dlopen(const char* path, int flags) asm("__wrap_dlopen");
FILE* blosc_popen(const char* command, const char* mode) asm("__wrap_popen");
void blosc_register_codecs() asm("__wrap_register_codecs");
void blosc_register_filters() asm("__wrap_register_filters");
int blosc_zfp_getcell() asm("__wrap_zfp_getcell");

char* blosc_getenv(const char* /*name*/) { return nullptr; }
void* blosc_dlopen(const char* /*path*/, int /*flags*/) { return nullptr; }
FILE* blosc_popen(const char* /*command*/, const char* /*mode*/) { return nullptr; }
void blosc_register_codecs() {}
void blosc_register_filters() {}
int blosc_zfp_getcell() { return BLOSC2_ERROR_CODEC_SUPPORT; }

namespace {

constexpr uint64_t kBloscUnsplit = 0x10;
constexpr uint64_t kBloscExtendedHeader = BLOSC_DOSHUFFLE | BLOSC_DOBITSHUFFLE;

// Marks the blocks that hold the box, from `axis` on. A gap that is shorter than a block cannot spare one.
void mark_row_major_blocks(const Box& box, const Dims& strides, size_t axis, uint64_t offset,
                           uint64_t element_bytes, uint64_t block_bytes, std::vector<bool>& needed) {
  if (axis + 1 < strides.size() && strides[axis] > block_bytes) {
    for (uint64_t at = box.start[axis]; at < box.end(axis); ++at)
      mark_row_major_blocks(box, strides, axis + 1, offset + at * strides[axis], element_bytes, block_bytes,
                            needed);
    return;
  }
  uint64_t last = offset + element_bytes - 1;
  for (; axis < strides.size(); ++axis) {
    offset += box.start[axis] * strides[axis];
    last += (box.end(axis) - 1) * strides[axis];
  }
  for (uint64_t block = offset / block_bytes; block <= last / block_bytes; ++block) needed[block] = true;
}

}  // namespace

BloscChunk::BloscChunk(Format format, Bytes stored, Decoder& decoder) : stored_(stored), decoder_(decoder) {
  const uint64_t version = take_little_endian(stored, 1);
  const uint64_t codec_version = take_little_endian(stored, 1);
  const uint64_t flags = take_little_endian(stored, 1);
  const uint64_t type_bytes = take_little_endian(stored, 1);
  bytes_ = take_little_endian(stored, 4);
  block_bytes_ = take_little_endian(stored, 4);
  require_decodable(take_little_endian(stored, 4) == stored_.size() && stored_.size() <= INT32_MAX &&
                    bytes_ <= BLOSC2_MAX_BUFFERSIZE && type_bytes > 0 && block_bytes_ > 0 &&
                    block_bytes_ <= bytes_ && flags >> 5 <= BLOSC_ZSTD_FORMAT);
  const bool is_copy = (flags & BLOSC_MEMCPYED) != 0;
  const bool is_split = (flags & kBloscUnsplit) == 0;
  const bool is_extended = (flags & kBloscExtendedHeader) == kBloscExtendedHeader;
  if (format == Format::kBlosc1) {
    require_decodable(version == BLOSC1_VERSION_FORMAT && codec_version == 1 && !is_extended &&
                      (flags & BLOSC_DODELTA) == 0);
    // Blosc 1 ignores the flag for wide elements and small blocks, and c-blosc2 does not.
    require_decodable(is_copy || !is_split || (type_bytes <= 16 && block_bytes_ / type_bytes >= 128));
  } else {
    require_decodable(version <= BLOSC2_VERSION_FORMAT_STABLE && is_extended);
    for (const std::byte filter : take_front(stored, BLOSC2_MAX_FILTERS)) {
      require_decodable(filter < std::byte{BLOSC_LAST_FILTER});
      if (filter == std::byte{BLOSC_DELTA}) has_independent_blocks_ = false;
    }
    take_front(stored, BLOSC2_CHUNK_BLOSC2_FLAGS2 - BLOSC2_CHUNK_FILTER_CODES - BLOSC2_MAX_FILTERS);
    // Of the last flags, only those for a chunk that repeats one value.
    const uint64_t features = take_little_endian(stored, 2);
    require_decodable((features & 0xfff) == 0 && features >> 12 <= BLOSC2_SPECIAL_VALUE);
    if (features != 0) {
      has_independent_blocks_ = false;
      return;
    }
  }
  is_copy ? require_decodable(stored.size() == bytes_)
          : check_blocks(format, stored, is_split ? type_bytes : 1);
}

// A block is one or more streams, each after its length. Only in Blosc2 does a length of 0 or less stand for
// a run of one byte.
void BloscChunk::check_blocks(Format format, Bytes starts, uint64_t streams) const {
  require_decodable(block_bytes_ % streams == 0);
  for (uint64_t block = 0; block < blocks(); ++block) {
    Bytes rest = stored_;
    take_front(rest, take_little_endian(starts, 4));
    const bool is_short = (block + 1) * block_bytes_ > bytes_;
    for (uint64_t stream = 0; stream < (is_short ? 1 : streams); ++stream) {
      const auto length = static_cast<int32_t>(take_little_endian(rest, 4));
      require_decodable(length > (format == Format::kBlosc1 ? 0 : -256));
      take_front(rest, length < 0 ? 1 : length);
    }
  }
}

size_t BloscChunk::decode(std::span<std::byte> to) const {
  const auto bytes = static_cast<int32_t>(room_for(bytes_, to).size());
  require_decodable(blosc2_decompress_ctx(decoder_.blosc_context(block_bytes_), stored_.data(),
                                          static_cast<int32_t>(stored_.size()), to.data(), bytes) == bytes);
  return bytes_;
}

void BloscChunk::decode_block(uint64_t block, std::byte* to) const {
  const auto bytes = static_cast<int32_t>(std::min(block_bytes_, bytes_ - block * block_bytes_));
  require_decodable(blosc2_getitem_bytes_ctx(decoder_.blosc_context(block_bytes_), stored_.data(),
                                             static_cast<int32_t>(stored_.size()),
                                             static_cast<int32_t>(block * block_bytes_), bytes, to,
                                             bytes) == bytes);
}

double BloscChunk::decode_part(std::span<std::byte> to, const ChunkPart& part) const {
  require_decodable(bytes_ == to.size());
  std::vector<bool> needed(blocks(), !has_independent_blocks_);
  const Dims strides =
      packed_strides(part.chunk_shape, source_order(part.chunk_shape.size()), part.element_bytes);
  for (const Box& box : part.boxes)
    mark_row_major_blocks(box, strides, 0, 0, part.element_bytes, block_bytes_, needed);
  const double share = round_up_to_whole(needed);
  if (share == 1) decode(to);
  for (uint64_t block = 0; share < 1 && block < needed.size(); ++block) {
    if (needed[block]) decode_block(block, &to[block * block_bytes_]);
  }
  return share;
}

double round_up_to_whole(std::vector<bool>& needed) {
  const double share = static_cast<double>(std::ranges::count(needed, true)) / needed.size();
  if (share < 0.5) return share;
  needed.assign(needed.size(), true);
  return 1;
}

}  // namespace sds
