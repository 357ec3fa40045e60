#include "core/src/filters/filter.h"
#include "core/src/kernels/hdf5_checksums.h"

namespace sds {
namespace {

void check_fletcher32(FilterParameters /*none*/, Bytes stored, std::span<std::byte> /*to*/,
                      Decoder& /*decoder*/) {
  const uint32_t expected = fletcher32(take_front(stored, stored.size() - sizeof(uint32_t)));
  require_decodable(std::ranges::equal(stored, std::as_bytes(std::span(&expected, 1))));
}

const Registered<Filter> kFletcher32Filter({.number = Filter::kFletcher32,
                                            .undo = check_fletcher32,
                                            .compresses = [](FilterParameters) { return false; },
                                            .checksum_bytes = sizeof(uint32_t)});

}  // namespace
}  // namespace sds
