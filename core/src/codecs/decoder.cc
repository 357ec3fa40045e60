#include "core/src/codecs/decoder.h"

#include <blosc2.h>
#include <libdeflate.h>
#include <lz4.h>
#include <zstd.h>

#include <cstring>
#include <mutex>

#include "core/src/kernels/transpose.h"
#include "core/src/os/file.h"

namespace sds {
namespace {

void require(bool condition) {
  if (!condition) throw Damaged("compressed data does not decode");
}

template <class Pointer, class Create>
auto* created(Pointer& context, const Create& create) {
  if (!context) context.reset(create());
  if (!context) throw std::bad_alloc();
  return context.get();
}

}  // namespace

void Decoder::Free::operator()(ZSTD_DCtx_s* context) const { ZSTD_freeDCtx(context); }

void Decoder::Free::operator()(libdeflate_decompressor* context) const {
  libdeflate_free_decompressor(context);
}

void Decoder::Free::operator()(blosc2_context_s* context) const { blosc2_free_ctx(context); }

blosc2_context_s* Decoder::blosc_context(size_t block_bytes) {
  static std::once_flag once;  // unlike the guard of a static, it is not left locked in a forked child
  std::call_once(once, blosc2_init);
  blosc_block_bytes_ = std::max(blosc_block_bytes_, block_bytes);
  return created(blosc_, [] { return blosc2_create_dctx(BLOSC2_DPARAMS_DEFAULTS); });
}

void Decoder::expand(Solver solver, std::span<const std::byte> stored, std::span<std::byte> to) {
  require(expand_within(solver, stored, to) == to.size());
}

size_t Decoder::expand_within(Solver solver, std::span<const std::byte> stored, std::span<std::byte> to) {
  size_t filled = SIZE_MAX;  // the libraries' error codes are as large, when unsigned
  switch (solver) {
    case Solver::kLz4:
      filled = LZ4_decompress_safe(reinterpret_cast<const char*>(stored.data()),
                                   reinterpret_cast<char*>(to.data()), stored.size(), to.size());
      break;
    case Solver::kZstd:
      filled = ZSTD_decompressDCtx(created(zstd_, ZSTD_createDCtx), to.data(), to.size(), stored.data(),
                                   stored.size());
      break;
    case Solver::kDeflate:
      require(libdeflate_zlib_decompress(created(deflate_, libdeflate_alloc_decompressor), stored.data(),
                                         stored.size(), to.data(), to.size(), &filled) == LIBDEFLATE_SUCCESS);
  }
  require(filled <= to.size());
  return filled;
}

void Decoder::decode(const Encoding& encoding, std::span<const std::byte> stored, const Lanes& lanes,
                     std::byte* to) {
  if (encoding.by_rows) {
    expand(encoding.solver, stored, {to, lanes.bytes()});
    return restore_lanes(encoding.predictor, lanes, to);
  }
  const uint64_t pitch = lanes.count + 64;  // so that the columns do not compete for one set of the cache
  std::byte* columns = stages[0].reserve(pitch * lanes.width);
  for (uint64_t column = 0; column < lanes.width; ++column) {
    uint32_t length = 0;
    require(stored.size() >= sizeof length);
    std::memcpy(&length, stored.data(), sizeof length);
    stored = stored.subspan(sizeof length);
    require(stored.size() >= length);
    if (length == lanes.count) {
      std::memcpy(columns + column * pitch, stored.data(), length);
    } else if (length == 1) {
      std::memset(columns + column * pitch, static_cast<int>(stored[0]), lanes.count);
    } else {
      expand(encoding.solver, stored.first(length), {columns + column * pitch, lanes.count});
    }
    stored = stored.subspan(length);
  }
  transpose(columns, pitch, to, lanes.width, lanes.width, lanes.count, 1);
  restore_lanes(encoding.predictor, lanes, to);
}

}  // namespace sds
