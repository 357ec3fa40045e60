#include "core/src/virtual/mapped_files.h"

#include <unistd.h>

#include "core/src/formats/source.h"
#include "core/src/kernels/checksum.h"
#include "core/src/os/descriptors.h"
#include "core/src/os/env.h"
#include "core/src/os/many_files.h"

namespace sds {
namespace {

// An absolute name comes first as it is, and then by its last part alone.
std::string find_file(const std::string& name, std::span<const std::string> folders, struct stat& status) {
  const auto is_there = [&](const std::string& path) {
    return Env::get().stat(path.c_str(), &status) == 0 && Env::get().access(path.c_str(), R_OK) == 0;
  };
  if (name.starts_with('/') && is_there(name)) return name;
  const std::string tail = "/" + (name.starts_with('/') ? name.substr(name.rfind('/') + 1) : name);
  for (const std::string& folder : folders) {
    if (is_there(folder + tail)) return folder + tail;
  }
  status = {};
  return "";
}

}  // namespace

MappedFiles::MappedFiles(std::span<const std::string> names, std::span<const std::string> folders)
    : paths(names.size()), statuses(names.size()), names_(names) {
  for_each_file(names.size(), [&](size_t i) { paths[i] = find_file(names[i], folders, statuses[i]); });
}

uint64_t MappedFiles::version(size_t number) const {
  return Source::of(names_[number], statuses[number]).key();
}

uint64_t MappedFiles::digest() const {
  uint64_t digest = 0;
  for (size_t i = 0; i < names_.size(); ++i) {
    const uint64_t key = version(i);
    digest = checksum(&key, sizeof key, digest);
  }
  return digest;
}

Obstacle MappedFiles::obstacle() const {
  const Descriptors descriptors;
  for (const struct stat& status : statuses) {
    if (descriptors.has_open_for_writing(status)) return pb::Fallback::OPEN_FOR_WRITING;
    if (descriptors.has_posix_lock(status.st_ino)) return pb::Fallback::FILE_LOCKED;
  }
  return std::nullopt;
}

std::vector<std::string> search_folders(const std::string& prefix, std::span<const std::string> others,
                                        const std::string& working) {
  const char* variable = std::getenv("HDF5_VDS_PREFIX");
  std::vector<std::string_view> given = split(variable != nullptr ? variable : "", ':');
  if (!prefix.empty()) given.push_back(prefix);
  given.insert(given.end(), others.begin(), others.end());
  std::vector<std::string> folders;
  for (const std::string_view each : given) {
    const std::string folder =
        (each.empty() || each.starts_with('/') ? "" : working + "/") + std::string(each);
    if (std::ranges::count(folders, folder) == 0) folders.push_back(folder);
  }
  return folders;
}

}  // namespace sds
