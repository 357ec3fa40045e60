// Chooses an encoding on a sample: ISOBAR's analyzer and its EUPA selector (Schendel, chapters 2 and 3).
#pragma once

#include <array>

#include "core/src/codecs/encoder.h"
#include "proto/messages.h"

namespace sds {

constexpr uint64_t kSampleLanes = 375'000;  // on fewer, noise passes for signal

struct SampleTile {
  Lanes lanes;
  std::vector<std::byte> data;
};

struct Selected {
  Encoding encoding;
  double stored_share = 1;
  double decode_seconds_per_byte = 0;
  double largest_share = 0;  // of those that other timings might have picked, if there is such a bound
};

using Histogram = std::array<uint64_t, 256>;

// Whether no byte value of a column is much more frequent than the others.
bool is_noise(const Histogram& histogram);

// Seconds for each decoded byte, when storage and the decoder work side by side.
double hybrid_read_seconds(double stored_share, double decode_seconds_per_byte,
                           double storage_bytes_per_second);

Selected select_encoding(std::span<const SampleTile> sample, pb::Codec codec,
                         double storage_bytes_per_second);

}  // namespace sds
