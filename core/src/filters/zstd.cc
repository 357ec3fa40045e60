#include "core/src/filters/filter.h"

namespace sds {
namespace {

size_t undo_zstd(FilterParameters /*level*/, Bytes stored, std::span<std::byte> to, Decoder& decoder) {
  return decoder.expand_within(Solver::kZstd, stored, to);
}

const Registered<Filter> kZstdFilter({32015, undo_zstd});

}  // namespace
}  // namespace sds
