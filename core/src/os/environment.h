// The variables that steer the client, as they were when the read path was made.
#pragma once

#include <cstdint>
#include <map>
#include <string>

namespace sds {

struct Environment {
  enum class Routing { kAuto, kAlways, kOriginal, kNever };

  // `settings` has values for those of SDS_ACCELERATE and SDS_TILE_CACHE that are not set.
  static Environment read(const std::map<std::string, std::string>& settings = {});

  std::string home;  // empty if there is none
  Routing routing = Routing::kAuto;
  bool accelerate = true;                 // whether SDS may read the original by itself
  uint64_t tile_cache_bytes = 256 << 20;  // until a route says otherwise
  bool sample = true;                     // whether a long streak of quick reads is only sampled
  bool share = true;                      // whether processes share decoded chunks and cores
  std::string log;
  std::string report_folder;
  uint64_t processes = 1;  // in this MPI job
  uint64_t rank = 0;
  double ranks_per_core = 0;    // of its ranks on this host
  uint64_t traced_ranks = 128;  // of a larger job, beside its first and last
};

}  // namespace sds
