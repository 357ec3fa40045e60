#include "core/src/filters/filter.h"
#include "core/src/kernels/unshuffle.h"

namespace sds {
namespace {

void undo_shuffle(FilterParameters element_bytes, Bytes stored, std::span<std::byte> to,
                  Decoder& /*decoder*/) {
  require_decodable(stored.size() == to.size());
  unshuffle_bytes(stored.data(), to.data(), to.size(), element_bytes[0]);
}

const Registered<Filter> kShuffleFilter({.number = Filter::kShuffle,
                                         .undo = undo_shuffle,
                                         .accepts =
                                             [](FilterParameters element_bytes) {
                                               return element_bytes.size() == 1 && element_bytes[0] > 0;
                                             },
                                         .compresses = [](FilterParameters) { return false; }});

}  // namespace
}  // namespace sds
