#include "core/src/filters/filter.h"
#include "core/src/kernels/transpose.h"

namespace sds {
namespace {

// The first byte of every element, then the second, and so on. Bytes past the last whole element stay.
size_t undo_shuffle(FilterParameters parameters, Bytes stored, std::span<std::byte> to,
                    Decoder& /*decoder*/) {
  to = room_for(stored.size(), to);
  const size_t width = parameters[0];
  const size_t elements = to.size() / width;
  const size_t shuffled = elements > 1 && width > 1 ? elements * width : 0;
  if (shuffled > 0) transpose(stored.data(), elements, to.data(), width, width, elements, 1);
  std::ranges::copy(stored.subspan(shuffled), to.begin() + shuffled);
  return to.size();
}

const Registered<Filter> kShuffleFilter({.number = Filter::kShuffle,
                                         .undo = undo_shuffle,
                                         .accepts = [](FilterParameters element_bytes) {
                                           return element_bytes.size() == 1 && element_bytes[0] > 0;
                                         }});

}  // namespace
}  // namespace sds
