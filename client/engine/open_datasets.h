// HDF5 has a chunk cache for each open dataset, so with thousands of them it keeps more than SDS may. This
// notices where a read is better left to those caches.
#pragma once

#include <array>
#include <atomic>
#include <vector>

#include "client/engine/hdf5.h"
#include "core/src/formats/contents.h"
#include "core/src/geometry/selection.h"

namespace sds {

// Its size is fixed, and it outlasts what the registry knows. Thread-safe.
class OpenDatasets {
 public:
  // Of a read of filtered chunks. `own_cache_bytes` is what SDS can keep.
  bool is_better_left_to_hdf5(const Hdf5& hdf5, Id dataset, const StoredArray& array,
                              const Selection& selection, uint64_t own_cache_bytes);

 private:
  struct LastRead {
    uint32_t dataset = 0;  // these two are hashes
    uint32_t chunks = 0;
    uint32_t loaded = 0;  // `loaded_bytes_` then, in KiB
    bool is_left = false;
  };
  struct Met {
    uint64_t epoch = 0;
    Id dataset = 0;
  };

  std::vector<LastRead> last_reads_;  // by the identifier's serial number
  uint64_t loaded_bytes_ = 0;
  std::array<Met, 128> met_;  // the last identifiers that were new
  uint64_t met_count_ = 0;
  std::atomic<bool> are_many_open_ = false;
};

}  // namespace sds
