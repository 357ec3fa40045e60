#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

namespace sds {

// XXH3, 64 bits.
uint64_t checksum(const void* data, size_t bytes, uint64_t seed = 0);

// Sixteen hexadecimal digits: how routes and replicas are named.
std::string hexadecimal(uint64_t value);

}  // namespace sds
