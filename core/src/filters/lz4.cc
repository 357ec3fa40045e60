#include "core/src/filters/filter.h"

namespace sds {
namespace {

// The size, the size of a block, and then each block after its stored length. One that did not shrink is raw.
size_t undo_lz4(FilterParameters /*block_bytes*/, Bytes stored, std::span<std::byte> to, Decoder& decoder) {
  to = room_for(take_big_endian(stored, 8), to);
  const uint64_t block_bytes = take_big_endian(stored, 4);
  require_decodable(block_bytes > 0);
  for (uint64_t done = 0; done < to.size(); done += block_bytes) {
    const std::span<std::byte> block = to.subspan(done, std::min(block_bytes, to.size() - done));
    const Bytes packed = take_front(stored, take_big_endian(stored, 4));
    if (packed.size() == block.size()) {
      std::copy(packed.begin(), packed.end(), block.begin());
    } else {
      decoder.expand(Solver::kLz4, packed, block);
    }
  }
  return to.size();
}

const Registered<Filter> kLz4Filter({32004, undo_lz4});

}  // namespace
}  // namespace sds
