#include "core/src/original/mapped_files.h"

#include <dirent.h>
#include <fcntl.h>
#include <unistd.h>

#include <memory>

#include "core/src/formats/source.h"
#include "core/src/kernels/checksum.h"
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

uint64_t MappedFiles::digest() const {
  uint64_t digest = 0;
  for (size_t i = 0; i < names_.size(); ++i) {
    const uint64_t key = Source::of(names_[i], statuses[i]).key();
    digest = checksum(&key, sizeof key, digest);
  }
  return digest;
}

bool MappedFiles::has_writer_here() const {
  const std::unique_ptr<DIR, int (*)(DIR*)> descriptors(opendir("/proc/self/fd"), closedir);
  if (!descriptors) return true;
  while (const dirent* entry = readdir(descriptors.get())) {
    const int descriptor = std::atoi(entry->d_name);
    struct stat open {};
    if ((fcntl(descriptor, F_GETFL) & O_ACCMODE) != O_RDWR || Env::get().fstat(descriptor, &open) != 0)
      continue;
    for (const struct stat& status : statuses) {
      if (status.st_ino == open.st_ino && status.st_dev == open.st_dev) return true;
    }
  }
  return false;
}

}  // namespace sds
