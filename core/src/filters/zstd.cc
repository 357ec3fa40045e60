#include "core/src/filters/filter.h"

namespace sds {
namespace {

void undo_zstd(FilterParameters /*level*/, Bytes stored, std::span<std::byte> to, Decoder& decoder) {
  decoder.expand(Solver::kZstd, stored, to);
}

const Registered<Filter> kZstdFilter({32015, undo_zstd});

}  // namespace
}  // namespace sds
