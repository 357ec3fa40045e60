// libaec's own SZ_BufftoBuffDecompress does not always tell that a stream ended early, so this calls what
// lies below it.
#include <libaec.h>

#include <cstring>

#include "core/src/filters/filter.h"
#include "core/src/kernels/transpose.h"

namespace sds {
namespace {

enum SzipParameter { kSzipOptions, kBlockPixels, kPixelBits, kLinePixels, kSzipParameters };
enum SzipOption { kMostSignificantFirst = 16, kNearestNeighbour = 32 };

bool accepts_szip(FilterParameters parameters) {
  if (parameters.size() != kSzipParameters) return false;
  const auto is_within = [&](SzipParameter which, uint32_t least, uint32_t most) {
    return parameters[which] >= least && parameters[which] <= most;
  };
  return is_within(kBlockPixels, 2, 32) && parameters[kBlockPixels] % 2 == 0 &&
         is_within(kLinePixels, 1, 128 * parameters[kBlockPixels]) &&
         (is_within(kPixelBits, 1, 32) || parameters[kPixelBits] == 64);
}

// The size, and then lines of samples, each padded to whole blocks. Pixels of 32 or 64 bits are shuffled
// first, and each of their bytes is a sample.
size_t undo_szip(FilterParameters parameters, Bytes stored, std::span<std::byte> to, Decoder& decoder) {
  to = room_for(take_little_endian(stored, 4), to);
  const uint32_t options = parameters[kSzipOptions];
  const size_t planes = parameters[kPixelBits] >= 32 ? parameters[kPixelBits] / 8 : 1;
  const uint32_t sample_bits = planes > 1 ? 8 : parameters[kPixelBits];
  const size_t sample_bytes = sample_bits > 16 ? 4 : ceil_div(sample_bits, 8);
  require_decodable(!to.empty() && to.size() % (planes * sample_bytes) == 0);

  const auto line_blocks = static_cast<uint32_t>(ceil_div(parameters[kLinePixels], parameters[kBlockPixels]));
  const size_t line_bytes = parameters[kLinePixels] * sample_bytes;
  const size_t pitch = sample_bytes * line_blocks * parameters[kBlockPixels];
  const size_t padded_bytes = pitch == line_bytes ? to.size() : ceil_div(to.size(), line_bytes) * pitch;
  std::byte* samples = planes == 1 && pitch == line_bytes ? to.data() : decoder.blocks.reserve(padded_bytes);
  aec_stream stream{.next_in = reinterpret_cast<const unsigned char*>(stored.data()),
                    .avail_in = stored.size(),
                    .next_out = reinterpret_cast<unsigned char*>(samples),
                    .avail_out = padded_bytes,
                    .bits_per_sample = sample_bits,
                    .block_size = parameters[kBlockPixels],
                    .rsi = line_blocks};
  if ((options & kMostSignificantFirst) != 0) stream.flags |= AEC_DATA_MSB;
  if ((options & kNearestNeighbour) != 0) stream.flags |= AEC_DATA_PREPROCESS;
  require_decodable(aec_buffer_decode(&stream) == AEC_OK && stream.total_out == padded_bytes);

  std::byte* packed = planes > 1 ? samples : to.data();
  for (size_t line = 0; pitch != line_bytes && line * line_bytes < to.size(); ++line) {
    std::memmove(packed + line * line_bytes, samples + line * pitch,
                 std::min(line_bytes, to.size() - line * line_bytes));
  }
  if (planes > 1) transpose(packed, to.size() / planes, to.data(), planes, planes, to.size() / planes, 1);
  return to.size();
}

const Registered<Filter> kSzipFilter({4, undo_szip, accepts_szip});

}  // namespace
}  // namespace sds
