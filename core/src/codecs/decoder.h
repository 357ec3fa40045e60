#pragma once

#include <array>
#include <span>

#include "core/src/codecs/lanes.h"
#include "core/src/kernels/buffer.h"

struct ZSTD_DCtx_s;
struct blosc2_context_s;
struct libdeflate_decompressor;

namespace sds {

// For one thread. It allocates on first need. Bytes that do not decode to the expected size throw Damaged.
class Decoder {
 public:
  void decode(const Encoding& encoding, std::span<const std::byte> stored, const Lanes& lanes, std::byte* to);
  void expand(Solver solver, std::span<const std::byte> stored, std::span<std::byte> to);
  // `to` may be larger than it needs. Returns how much of it was filled.
  size_t expand_within(Solver solver, std::span<const std::byte> stored, std::span<std::byte> to);
  // It keeps room for the largest block that it has decoded.
  blosc2_context_s* blosc_context(size_t block_bytes);
  size_t capacity() const {
    return stages[0].capacity() + stages[1].capacity() + blocks.capacity() + blosc_block_bytes_;
  }

  std::array<Buffer, 2> stages;  // for what lies between the steps of one decoding
  Buffer blocks;                 // and within one step

 private:
  struct Free {
    void operator()(ZSTD_DCtx_s* context) const;
    void operator()(blosc2_context_s* context) const;
    void operator()(libdeflate_decompressor* context) const;
  };

  std::unique_ptr<ZSTD_DCtx_s, Free> zstd_;
  std::unique_ptr<libdeflate_decompressor, Free> deflate_;
  std::unique_ptr<blosc2_context_s, Free> blosc_;
  size_t blosc_block_bytes_ = 0;
};

}  // namespace sds
