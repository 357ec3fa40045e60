// The variables that steer the client, as they were when the read path was made.
#pragma once

#include <cstdint>
#include <string>

namespace sds {

struct Environment {
  enum class Routing { kAuto, kAlways, kOriginal, kNever };

  static Environment read();

  std::string home;  // empty if there is none
  Routing routing = Routing::kAuto;
  bool accelerate = true;                 // whether SDS may read the original by itself
  uint64_t tile_cache_bytes = 256 << 20;  // until a route says otherwise
  std::string log;
  std::string report_folder;
  uint64_t processes = 1;  // in this MPI job
};

}  // namespace sds
