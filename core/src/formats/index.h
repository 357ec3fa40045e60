// The files of a replica's folder. docs/formats.md describes them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

#include "core/src/kernels/checksum.h"

namespace sds {

constexpr const char* kManifestName = "manifest";
constexpr const char* kIndexName = "index";
constexpr const char* kHashesName = "hashes";
inline std::string subfile_name(uint64_t number) { return "tiles." + std::to_string(number); }

// Records that are closer than this are fetched by one read.
constexpr uint64_t kIndexGapBytes = 4096;

constexpr uint64_t kHasBounds = 1;  // flags of a record; encoding.h has the others
constexpr uint64_t kHasNan = 2;

// The index holds one record for each tile, by tile number, field after field.
struct IndexRecord {
  uint64_t tile;
  uint64_t offset;  // of a constant tile, its value
  uint64_t tile_checksum;
  uint64_t minimum;  // NaN apart, in the field's type and this machine's byte order
  uint64_t maximum;
  uint32_t length;
  uint32_t subfile;
  uint64_t flags;
  uint64_t record_checksum;

  // Seeded with the replica's id, so that the index of another replica does not pass.
  uint64_t expected_checksum(uint64_t replica) const {
    return checksum(this, offsetof(IndexRecord, record_checksum), replica);
  }
};
static_assert(sizeof(IndexRecord) == 64);

}  // namespace sds
