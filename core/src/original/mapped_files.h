// Finds the files that a virtual dataset names, where HDF5 would, and notes which versions they are now.
#pragma once

#include <sys/stat.h>

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "proto/messages.h"

namespace sds {

class MappedFiles {
 public:
  MappedFiles(std::span<const std::string> names, std::span<const std::string> folders);

  // It changes if any of them does, comes, goes, or cannot be read by this user.
  uint64_t digest() const;
  // The same for one of them.
  uint64_t version(size_t number) const;
  // Why SDS must keep off them, or SERVED. If this process has one open for writing, its HDF5 may know more
  // than the file does.
  pb::Fallback obstacle() const;

  std::vector<std::string> paths;  // empty for one that is missing
  std::vector<struct stat> statuses;

 private:
  std::span<const std::string> names_;
};

}  // namespace sds
