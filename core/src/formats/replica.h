#pragma once

#include <memory>

#include "core/src/formats/messages.h"
#include "core/src/geometry/tiling.h"

namespace sds {

// The two fields that a sorted replica has behind each record.
struct SortFields {
  Field row_number;  // that the row has in the source
  Field bucket;      // that each row went to, in the source's order
};

// A replica's folder and what its manifest says. It holds no descriptor and never changes. Its fields are the
// whole record or, if they are split, each member and each gap, and then the sort fields.
struct Replica : Tiling, std::enable_shared_from_this<Replica> {
  Replica(std::string folder, Manifest described);
  // Throws Damaged or std::system_error.
  static Replica open(const std::string& folder);

  // Only if it is sorted.
  SortFields sort_fields() const;
  Placement placement(uint64_t tile_cache_bytes) const;

  std::string folder;
  Contents contents;
  Manifest manifest;  // without its steps, which `contents` has
};

// The message in the folder's manifest file.
std::string read_manifest(const std::string& folder);

}  // namespace sds
