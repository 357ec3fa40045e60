// Finds the files that a virtual dataset names, where HDF5 would, and notes which versions they are now.
#pragma once

#include <sys/stat.h>

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "core/src/reading/outcome.h"
#include "core/src/storage/storage.h"

namespace sds {

class MappedFiles {
 public:
  MappedFiles(std::span<const std::string> names, std::span<const std::string> folders);

  // It changes if any of them does, comes, goes, or cannot be read by this user.
  uint64_t digest() const;
  // The same for one of them.
  uint64_t version(size_t number) const;
  // Why SDS must keep off them. If this process has one open for writing, its HDF5 may know more
  // than the file does.
  Obstacle obstacle() const;
  void require_unclaimed() const {
    if (const Obstacle found = obstacle()) throw Refused(*found);
  }

  std::vector<std::string> paths;  // empty for one that is missing
  std::vector<struct stat> statuses;

 private:
  std::span<const std::string> names_;
};

// Where HDF5 searches, in that order: in HDF5_VDS_PREFIX, in the dataset's prefix, and in the `others`. A
// relative one counts from `working`.
std::vector<std::string> search_folders(const std::string& prefix, std::span<const std::string> others,
                                        const std::string& working);

}  // namespace sds
