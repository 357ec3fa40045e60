// How one tile is stored. docs/formats.md describes the bytes.
#pragma once

#include <cstdint>

namespace sds {

enum class TileForm : uint8_t { kRaw, kConstant, kEncoded };
enum class Solver : uint8_t { kLz4, kZstd, kDeflate };

// Replaces each lane by its difference from the one before, along each of some axes in turn.
struct Predictor {
  uint32_t axes = 0;     // a bit for each, slowest first
  bool use_xor = false;  // instead of subtracting
  bool swapped = false;  // the lanes are big-endian
};

struct Encoding {
  TileForm storage = TileForm::kRaw;
  Solver solver = Solver::kLz4;
  bool by_rows = false;  // the solver gets whole lanes, and not one byte column after the other
  uint8_t noise = 0;     // a bit for each byte column that is not worth a try. Only the encoder needs it,
  int level = 1;         // and this.
  Predictor predictor;

  // To and from an index record's flags.
  uint64_t flags() const {
    return static_cast<uint64_t>(storage) << 2 | static_cast<uint64_t>(solver) << 4 | uint64_t{by_rows} << 6 |
           uint64_t{predictor.use_xor} << 7 | uint64_t{predictor.swapped} << 8 |
           uint64_t{predictor.axes} << 32;
  }
  static Encoding of(uint64_t flags) {
    const Predictor predictor{static_cast<uint32_t>(flags >> 32), (flags >> 7 & 1) != 0,
                              (flags >> 8 & 1) != 0};
    return {static_cast<TileForm>(flags >> 2 & 3),
            static_cast<Solver>(flags >> 4 & 3),
            (flags >> 6 & 1) != 0,
            0,
            1,
            predictor};
  }
};

}  // namespace sds
