#include "core/src/filters/filter.h"

namespace sds {
namespace {

size_t undo_deflate(FilterParameters /*level*/, Bytes stored, std::span<std::byte> to, Decoder& decoder) {
  return decoder.expand_within(Solver::kDeflate, stored, to);
}

const Registered<Filter> kDeflateFilter({Filter::kDeflate, undo_deflate, [](FilterParameters level) {
                                           return level.size() == 1 && level[0] <= 9;
                                         }});

}  // namespace
}  // namespace sds
