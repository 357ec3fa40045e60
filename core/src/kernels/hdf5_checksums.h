// The two checksums of the HDF5 file format.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace sds {

// Bob Jenkins's lookup3 with a seed of 0, which guards metadata.
uint32_t lookup3(std::span<const std::byte> data);

// Of the filter of that name.
uint32_t fletcher32(std::span<const std::byte> data);

}  // namespace sds
