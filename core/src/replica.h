#pragma once

#include "core/src/messages.h"

namespace sds {

// A replica's folder and what its manifest says. It holds no descriptor and never changes.
struct Replica {
  Replica(std::string folder, Manifest manifest);
  // Throws Damaged or std::system_error.
  static Replica open(const std::string& folder);

  std::string folder;
  Manifest manifest;
  TileGrid grid;
};

// The message in the folder's manifest file.
std::string read_manifest(const std::string& folder);

}  // namespace sds
