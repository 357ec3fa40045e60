// A chunk is a frame that holds one Blosc chunk. If the frame describes an array (b2nd), the blocks are boxes
// of that array, in row-major order, and those at its far edges are padded.
#include <b2nd.h>

#include <utility>

#include "core/src/filters/blosc_chunk.h"
#include "core/src/kernels/copy.h"

namespace sds {
namespace {

enum Blosc2Parameter { kBlosc2TypeBytes = 2, kBlosc2ChunkBytes = 3, kBlosc2Codec = 6, kBlosc2Rank = 7 };
constexpr size_t kMaxBlosc2Rank = 8;  // in the older plugins
constexpr size_t kFrameHeaderLengthAt = 11;

bool accepts_blosc2(FilterParameters parameters) {
  if (parameters.size() <= kBlosc2ChunkBytes) return false;
  if (parameters.size() > kBlosc2Codec && parameters[kBlosc2Codec] >= BLOSC_LAST_CODEC) return false;
  if (parameters.size() <= kBlosc2Rank) return true;
  const size_t rank = parameters[kBlosc2Rank];
  return rank >= 2 && rank <= kMaxBlosc2Rank && parameters.size() == kBlosc2Rank + 1 + rank;
}

class Blosc2Frame {
 public:
  Blosc2Frame(FilterParameters parameters, Bytes stored, Decoder& decoder)
      : frame_(open(stored, decoder), blosc2_schunk_free),
        chunk_(BloscChunk::Format::kBlosc2, only_chunk(), decoder),
        decoder_(decoder) {
    require_decodable(frame_->nbytes == static_cast<int64_t>(chunk_.bytes()) &&
                      frame_->chunksize == frame_->nbytes);
    check_index(stored);
    const int layer = blosc2_meta_exists(frame_.get(), "b2nd");
    require_decodable(layer >= 0 || frame_->nmetalayers == 0);
    if (layer >= 0) read_shapes(parameters, *frame_->metalayers[layer]);
  }

  size_t decode(std::span<std::byte> to) const {
    if (shape_.empty()) return chunk_.decode(to);
    to = room_for(product(shape_) * type_bytes_, to);
    decode_boxes(std::vector<bool>(product(grid_), true), to.data());
    return to.size();
  }

  double decode_part(std::span<std::byte> to, const ChunkPart& part) const {
    if (shape_.empty()) return chunk_.decode_part(to, part);
    require_decodable(product(shape_) * type_bytes_ == to.size());
    const bool is_separable = chunk_.has_independent_blocks() && part.chunk_shape == shape_;
    std::vector<bool> needed(product(grid_), !is_separable);
    for (const Box& box : part.boxes.first(is_separable ? part.boxes.size() : 0))
      mark_blocks(box, 0, 0, needed);
    const double share = round_up_to_whole(needed);
    decode_boxes(needed, to.data());
    return share;
  }

 private:
  // The library only reads the bytes.
  static blosc2_schunk* open(Bytes stored, Decoder& decoder) {
    decoder.blosc_context(0);  // which starts the library
    blosc2_schunk* frame =
        blosc2_schunk_from_buffer(reinterpret_cast<uint8_t*>(const_cast<std::byte*>(stored.data())),
                                  static_cast<int64_t>(stored.size()), false);
    require_decodable(frame != nullptr);
    return frame;
  }

  Bytes only_chunk() {
    require_decodable(frame_->nchunks == 1);
    uint8_t* chunk = nullptr;
    bool is_copy = false;
    const int bytes = blosc2_schunk_get_lazychunk(frame_.get(), 0, &chunk, &is_copy);
    require_decodable(bytes > 0 && (is_copy || bytes == frame_->cbytes));
    if (is_copy) copied_chunk_.reset(chunk);
    return std::as_bytes(std::span(chunk, bytes));
  }

  // After the chunk comes one that holds its offset. Older versions of the library are stricter about that.
  void check_index(Bytes stored) const {
    Bytes header = stored;
    take_front(header, kFrameHeaderLengthAt);
    take_front(stored, take_big_endian(header, 4) + frame_->cbytes);
    const Bytes index = take_front(stored, BLOSC_EXTENDED_HEADER_LENGTH + sizeof(int64_t));
    require_decodable(BloscChunk(BloscChunk::Format::kBlosc2, index, decoder_).bytes() == sizeof(int64_t));
  }

  void read_shapes(FilterParameters parameters, const blosc2_metalayer& layer) {
    int8_t rank = 0;
    std::array<int64_t, B2ND_MAX_DIM> shape{};
    std::array<int32_t, B2ND_MAX_DIM> chunk_shape{};
    std::array<int32_t, B2ND_MAX_DIM> block_shape{};
    char* type = nullptr;
    int8_t type_format = 0;
    const int status = b2nd_deserialize_meta(layer.content, layer.content_len, &rank, shape.data(),
                                             chunk_shape.data(), block_shape.data(), &type, &type_format);
    std::free(type);
    type_bytes_ = parameters[kBlosc2TypeBytes];
    require_decodable(status >= 0 && parameters.size() > kBlosc2Rank &&
                      std::cmp_equal(rank, parameters[kBlosc2Rank]) &&
                      std::cmp_equal(frame_->typesize, type_bytes_));
    uint64_t padded_bytes = type_bytes_;
    for (const uint32_t side : parameters.subspan(kBlosc2Rank + 1)) {
      const size_t axis = shape_.size();
      require_decodable(side > 0 && shape[axis] == side && chunk_shape[axis] == shape[axis] &&
                        block_shape[axis] > 0 && block_shape[axis] <= chunk_shape[axis]);
      shape_.push_back(side);
      block_shape_.push_back(block_shape[axis]);
      grid_.push_back(ceil_div(side, block_shape_[axis]));
      padded_bytes *= grid_[axis] * block_shape_[axis];
      require_decodable(padded_bytes <= chunk_.bytes());
    }
    require_decodable(padded_bytes == chunk_.bytes() &&
                      product(shape_) * type_bytes_ == parameters[kBlosc2ChunkBytes] &&
                      product(block_shape_) * type_bytes_ == chunk_.block_bytes());
  }

  // From `axis` on. `outer` numbers the position along the axes before it.
  void mark_blocks(const Box& box, size_t axis, uint64_t outer, std::vector<bool>& needed) const {
    if (axis == grid_.size()) {
      needed[outer] = true;
      return;
    }
    for (uint64_t at = box.start[axis] / block_shape_[axis]; at * block_shape_[axis] < box.end(axis); ++at)
      mark_blocks(box, axis + 1, outer * grid_[axis] + at, needed);
  }

  // One at a time if it can, so that each is still in the processor's cache when it is copied.
  void decode_boxes(const std::vector<bool>& needed, std::byte* to) const {
    const bool one_at_a_time = chunk_.has_independent_blocks();
    std::byte* decoded = decoder_.blocks.reserve(one_at_a_time ? chunk_.block_bytes() : chunk_.bytes());
    if (!one_at_a_time) chunk_.decode({decoded, chunk_.bytes()});
    const Dims order = source_order(shape_.size());
    const Dims from_strides = packed_strides(block_shape_, order, type_bytes_);
    const Dims to_strides = packed_strides(shape_, order, type_bytes_);
    const Box all{{.start = Dims(grid_.size(), 0), .size = grid_}};
    Dims position = all.start;
    for (uint64_t block = 0; block < needed.size(); ++block, advance(position, all, order)) {
      if (!needed[block]) continue;
      CopyAxes axes;
      uint64_t offset = 0;
      for (size_t a = 0; a < shape_.size(); ++a) {
        const uint64_t start = position[a] * block_shape_[a];
        axes.push_back({std::min(block_shape_[a], shape_[a] - start), from_strides[a], to_strides[a]});
        offset += start * to_strides[a];
      }
      if (one_at_a_time) chunk_.decode_block(block, decoded);
      copy_strided(decoded + (one_at_a_time ? 0 : block * chunk_.block_bytes()), to + offset, axes,
                   type_bytes_);
    }
  }

  std::unique_ptr<blosc2_schunk, int (*)(blosc2_schunk*)> frame_;
  std::unique_ptr<void, void (*)(void*)> copied_chunk_{nullptr, std::free};
  BloscChunk chunk_;
  Decoder& decoder_;
  // Of the array, if it has one.
  uint64_t type_bytes_ = 0;
  Dims shape_;
  Dims block_shape_;
  Dims grid_;  // of its blocks
};

size_t undo_blosc2(FilterParameters parameters, Bytes stored, std::span<std::byte> to, Decoder& decoder) {
  return Blosc2Frame(parameters, stored, decoder).decode(to);
}

double undo_part_of_blosc2(FilterParameters parameters, Bytes stored, std::span<std::byte> to,
                           const ChunkPart& part, Decoder& decoder) {
  return Blosc2Frame(parameters, stored, decoder).decode_part(to, part);
}

const Registered<Filter> kBlosc2Filter(
    {.number = 32026, .undo = undo_blosc2, .accepts = accepts_blosc2, .undo_part = undo_part_of_blosc2});

}  // namespace
}  // namespace sds
