#pragma once

#include <cstdint>
#include <span>
#include <string>

namespace sds {

// Once all writers are closed: numbers their subfiles, merges their records into the index, and writes the
// manifest. `numbers` has one for each subfile, rank after rank, unless that is their order. Throws Damaged
// if a tile is missing.
void finish_replica(const std::string& folder, std::string_view encoded_manifest,
                    std::span<const uint64_t> subfiles_by_rank, std::span<const uint64_t> numbers = {});

}  // namespace sds
