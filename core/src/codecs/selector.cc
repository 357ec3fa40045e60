#include "core/src/codecs/selector.h"

#include <chrono>
#include <cmath>
#include <numeric>

#include "core/src/codecs/decoder.h"

namespace sds {
namespace {

constexpr double kNoiseTolerance = 1.42;
constexpr double kWorthwhile = 0.98;  // a slower step has to leave at most this share
constexpr int kThoroughLevel = 9;

// What a predictor leaves, judged without compressing it.
struct Analysis {
  Predictor predictor;
  uint8_t noise = 0;
  std::array<double, 8> column_bits{};

  double bits() const { return std::accumulate(column_bits.begin(), column_bits.end(), 0.0); }
};

double entropy(const Histogram& histogram) {
  const double total = std::accumulate(histogram.begin(), histogram.end(), 0.0);
  double bits = 0;
  for (const uint64_t count : histogram) bits -= count > 0 ? count / total * std::log2(count / total) : 0;
  return bits;
}

class Trials {
 public:
  explicit Trials(std::span<const SampleTile> sample) : sample_(sample), width_(sample[0].lanes.width) {}

  Analysis analyze(const Predictor& predictor) {
    std::vector<Histogram> histograms(width_);
    for (const SampleTile& tile : sample_) {
      const std::byte* columns = encoder_.columns(predictor, tile.lanes, tile.data.data());
      for (uint64_t i = 0, count = tile.lanes.count; i < count; ++i) {
        for (uint64_t c = 0; c < width_; ++c) ++histograms[c][static_cast<uint8_t>(columns[c * count + i])];
      }
    }
    Analysis result{predictor};
    for (uint64_t c = 0; c < width_; ++c) {
      result.noise |= static_cast<int>(is_noise(histograms[c])) << c;
      result.column_bits[c] = entropy(histograms[c]);
    }
    if (result.noise + 1 == 1 << width_) result.noise = 0;  // the solver may still find repeats
    return result;
  }

  // Adds the smoothest axis for as long as that helps. The first one is added even if it does not seem to.
  Analysis best_predictor(const Analysis& plain) {
    const Dims& extents = sample_[0].lanes.extents;
    const bool swapped = plain.column_bits[0] + 1 < plain.column_bits[width_ - 1];
    std::optional<Analysis> best;
    for (uint32_t axes = 0; true; axes = best->predictor.axes) {
      const double to_beat = best ? kWorthwhile * best->bits() : HUGE_VAL;
      for (size_t axis = 0; axis < extents.size(); ++axis) {
        if (extents[axis] < 2 || (axes >> axis & 1) != 0) continue;
        const Analysis tried = analyze({axes | 1U << axis, false, swapped});
        if (tried.bits() < to_beat && (!best || tried.bits() < best->bits())) best = tried;
      }
      if (!best) return plain;
      if (best->predictor.axes == axes) break;
    }
    const Analysis xored = analyze({best->predictor.axes, true, swapped});
    return xored.bits() < best->bits() ? xored : *best;
  }

  Selected measure(const Encoding& encoding) {
    double bytes = 0;
    double stored = 0;
    std::chrono::duration<double> decoding{};
    for (const SampleTile& tile : sample_) {
      const bool shrinks = encoder_.encode(encoding, tile.lanes, tile.data.data(), stored_);
      bytes += tile.data.size();
      stored += shrinks ? stored_.size() : tile.data.size();
      auto quickest = std::chrono::steady_clock::duration::max();  // the first run may meet fresh memory
      for (int run = 0; run < 2 && shrinks; ++run) {
        const auto began = std::chrono::steady_clock::now();
        decoder_.decode(encoding, stored_, tile.lanes, decoded_.reserve(tile.data.size()));
        quickest = std::min(quickest, std::chrono::steady_clock::now() - began);
      }
      if (shrinks) decoding += quickest;
    }
    return {encoding, stored / bytes, decoding.count() / bytes};
  }

 private:
  std::span<const SampleTile> sample_;
  uint64_t width_;
  Encoder encoder_;
  Decoder decoder_;
  std::vector<std::byte> stored_;
  Buffer decoded_;
};

template <class Key>
Selected least(const std::vector<Selected>& tried, const Key& key) {
  return *std::min_element(tried.begin(), tried.end(), [&](auto& a, auto& b) { return key(a) < key(b); });
}

Selected smallest(Trials& trials, std::vector<Selected> tried) {
  const auto size = [](const Selected& each) { return each.stored_share; };
  // The thorough solvers are slow to try, so only the best of each order goes on to them.
  for (const bool by_rows : {false, true}) {
    Encoding encoding = least(tried, [&](auto& each) {
                          return each.stored_share + (each.encoding.by_rows != by_rows);
                        }).encoding;
    encoding.level = kThoroughLevel;
    encoding.noise = 0;
    for (const Solver solver : {Solver::kZstd, Solver::kDeflate}) {
      encoding.solver = solver;
      const Selected thorough = trials.measure(encoding);
      if (thorough.stored_share < kWorthwhile * least(tried, size).stored_share) tried.push_back(thorough);
    }
  }
  return least(tried, size);
}

}  // namespace

bool is_noise(const Histogram& histogram) {
  const double total = std::accumulate(histogram.begin(), histogram.end(), 0.0);
  return *std::max_element(histogram.begin(), histogram.end()) <= kNoiseTolerance * total / 256;
}

double hybrid_read_seconds(double stored_share, double decode_seconds_per_byte,
                           double storage_bytes_per_second) {
  return std::max(stored_share / storage_bytes_per_second, decode_seconds_per_byte);
}

Selected select_encoding(std::span<const SampleTile> sample, pb::Codec codec,
                         double storage_bytes_per_second) {
  Trials trials(sample);
  const Analysis plain = trials.analyze({});
  const Analysis predicted = trials.best_predictor(plain);
  std::vector<Selected> tried;
  for (const Solver solver : {Solver::kLz4, Solver::kZstd}) {
    for (const Analysis* analysis : {&plain, &predicted}) {
      for (const bool by_rows : {false, true}) {
        tried.push_back(
            trials.measure({TileForm::kEncoded, solver, by_rows, analysis->noise, 1, analysis->predictor}));
      }
    }
  }
  Selected chosen;
  if (codec == pb::Codec::RATIO) {
    chosen = smallest(trials, tried);
  } else if (codec == pb::Codec::SPEED) {
    // The least ratio is that of byte columns with LZ4. Above it, 1% of the size is worth 2% of the time.
    const double most = tried[0].stored_share;
    chosen = least(tried, [&](auto& each) {
      return each.stored_share <= most ? each.decode_seconds_per_byte * each.stored_share * each.stored_share
                                       : HUGE_VAL;
    });
    chosen.largest_share = most;
  } else {
    const auto seconds = [&](const Selected& each) {
      return hybrid_read_seconds(each.stored_share, each.decode_seconds_per_byte, storage_bytes_per_second);
    };
    chosen = least(tried, seconds);
    if (seconds(chosen) > 0.9 * seconds({})) return {};
  }
  return chosen;
}

}  // namespace sds
