#include "core/src/geometry/hilbert.h"

#include <bit>

namespace sds {

uint64_t hilbert_key(Dims point, uint64_t side) {
  const int bits = std::bit_width(side - 1);
  // From the largest sub-cube down, undo the reflection or the exchange of axes that the curve applies.
  for (int level = bits - 1; level > 0; --level) {
    const uint64_t below = (uint64_t{1} << level) - 1;
    for (uint64_t& coordinate : point) {
      if (coordinate >> level & 1) {
        point[0] ^= below;
      } else {
        const uint64_t different = (point[0] ^ coordinate) & below;
        point[0] ^= different;
        coordinate ^= different;
      }
    }
  }
  // The interleaved bits are now the key's Gray code.
  uint64_t key = 0;
  int taken = 0;
  for (int level = bits - 1; level >= 0; --level) {
    for (size_t axis = 0; axis < point.size() && taken < 64; ++axis, ++taken) {
      key = key << 1 | ((key ^ point[axis] >> level) & 1);
    }
  }
  return key;
}

}  // namespace sds
