#pragma once

#include <span>
#include <vector>

#include "core/src/codecs/lanes.h"
#include "core/src/kernels/buffer.h"

struct ZSTD_CCtx_s;
struct libdeflate_compressor;

namespace sds {

// For one thread.
class Encoder {
 public:
  Encoder();

  // The tile's byte columns after the predictor, end to end. Valid until the next call.
  const std::byte* columns(const Predictor& predictor, const Lanes& lanes, const std::byte* tile);
  // False, with `to` undefined, if the tile does not shrink.
  bool encode(const Encoding& encoding, const Lanes& lanes, const std::byte* tile,
              std::vector<std::byte>& to);

 private:
  const std::byte* predicted(const Predictor& predictor, const Lanes& lanes, const std::byte* tile);
  // 0 if the result would not be smaller.
  size_t compress(const Encoding& encoding, std::span<const std::byte> data, std::byte* to);

  Buffer predicted_;
  Buffer columns_;
  std::unique_ptr<ZSTD_CCtx_s, size_t (*)(ZSTD_CCtx_s*)> zstd_;
  std::unique_ptr<libdeflate_compressor, void (*)(libdeflate_compressor*)> deflate_;
};

}  // namespace sds
