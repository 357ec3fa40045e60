// Finds the files that a virtual dataset names, where HDF5 would, and notes which versions they are now.
#pragma once

#include <sys/stat.h>

#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace sds {

class MappedFiles {
 public:
  MappedFiles(std::span<const std::string> names, std::span<const std::string> folders);

  // It changes if any of them does, comes, goes, or cannot be read by this user.
  uint64_t digest() const;
  // Whether this process has one open for writing. Its HDF5 may then know more than the file does.
  bool has_writer_here() const;

  std::vector<std::string> paths;  // empty for one that is missing
  std::vector<struct stat> statuses;

 private:
  std::span<const std::string> names_;
};

}  // namespace sds
