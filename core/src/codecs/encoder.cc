#include "core/src/codecs/encoder.h"

#include <libdeflate.h>
#include <lz4.h>
#include <zstd.h>

#include <cstring>

#include "core/src/kernels/transpose.h"

namespace sds {

constexpr int kDeflateLevel = 6;

Encoder::Encoder()
    : zstd_(ZSTD_createCCtx(), ZSTD_freeCCtx),
      deflate_(libdeflate_alloc_compressor(kDeflateLevel), libdeflate_free_compressor) {
  if (!zstd_ || !deflate_) throw std::bad_alloc();
}

size_t Encoder::compress(const Encoding& encoding, std::span<const std::byte> data, std::byte* to) {
  const size_t room = data.size() - 1;
  if (encoding.solver == Solver::kLz4) {
    return LZ4_compress_default(reinterpret_cast<const char*>(data.data()), reinterpret_cast<char*>(to),
                                data.size(), room);
  }
  if (encoding.solver == Solver::kDeflate)
    return libdeflate_zlib_compress(deflate_.get(), data.data(), data.size(), to, room);
  const size_t length = ZSTD_compressCCtx(zstd_.get(), to, room, data.data(), data.size(), encoding.level);
  return ZSTD_isError(length) != 0 ? 0 : length;
}

const std::byte* Encoder::predicted(const Predictor& predictor, const Lanes& lanes, const std::byte* tile) {
  if (predictor.axes == 0 && !predictor.swapped) return tile;
  std::byte* copy = predicted_.reserve(lanes.bytes());
  std::memcpy(copy, tile, lanes.bytes());
  predict_lanes(predictor, lanes, copy);
  return copy;
}

const std::byte* Encoder::columns(const Predictor& predictor, const Lanes& lanes, const std::byte* tile) {
  std::byte* result = columns_.reserve(lanes.bytes());
  transpose(predicted(predictor, lanes, tile), lanes.width, result, lanes.count, lanes.count, lanes.width, 1);
  return result;
}

bool Encoder::encode(const Encoding& encoding, const Lanes& lanes, const std::byte* tile,
                     std::vector<std::byte>& to) {
  if (encoding.storage == TileForm::kRaw) return false;
  to.resize(lanes.bytes() + lanes.width * sizeof(uint32_t));
  if (encoding.by_rows) {
    to.resize(compress(encoding, {predicted(encoding.predictor, lanes, tile), lanes.bytes()}, to.data()));
    return !to.empty();
  }
  const std::byte* column = columns(encoding.predictor, lanes, tile);
  size_t used = 0;
  for (uint64_t number = 0; number < lanes.width; ++number, column += lanes.count) {
    std::byte* body = &to[used + sizeof(uint32_t)];
    const bool constant = std::memcmp(column, column + 1, lanes.count - 1) == 0;
    uint32_t length =
        constant || (encoding.noise >> number & 1) != 0 ? 0 : compress(encoding, {column, lanes.count}, body);
    // A column that barely shrinks is not worth the time to expand it.
    if (length == 0 || length > lanes.count - lanes.count / 64)
      std::memcpy(body, column, length = constant ? 1 : lanes.count);
    std::memcpy(&to[used], &length, sizeof length);
    used += sizeof length + length;
  }
  to.resize(used);
  return used < lanes.bytes();
}

}  // namespace sds
