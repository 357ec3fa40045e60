#include "core/src/os/mounts.h"

#include <sys/sysmacros.h>

#include <algorithm>
#include <array>
#include <map>

#include "core/src/os/file.h"
#include "core/src/os/lock.h"

namespace sds {
namespace {

constexpr std::array<std::string_view, 11> kLocalTypes = {"ext2", "ext3",  "ext4",  "xfs",    "btrfs",  "zfs",
                                                          "f2fs", "tmpfs", "ramfs", "rootfs", "overlay"};
constexpr std::array<std::string_view, 5> kMemoryTypes = {"tmpfs", "ramfs", "rootfs", "devtmpfs",
                                                          "hugetlbfs"};
constexpr int kMaxLinks = 16;

// By mount point, whether its file system is local. The points are escaped as the kernel lists them.
using Mounts = std::map<std::string, bool, std::less<>>;

Mounts read_mounts() {
  Mounts mounts;
  const std::string table = read_kernel_file("/proc/self/mounts");
  for (const std::string_view line : split(table, '\n')) {
    const std::vector<std::string_view> words = split(line, ' ');
    if (words.size() > 2)
      mounts[std::string(words[1])] =
          std::find(kLocalTypes.begin(), kLocalTypes.end(), words[2]) != kLocalTypes.end();
  }
  return mounts;
}

bool is_local(const Mounts& mounts, const std::string& path, int links) {
  if (links > kMaxLinks || path.find_first_of(" \t\n\\") != std::string::npos) return false;
  std::string walked;
  for (const std::string_view name : split(path, '/')) {
    if (name == ".") continue;
    if (name == "..") {
      walked.resize(walked.empty() ? 0 : walked.rfind('/'));
      continue;
    }
    const std::string next = std::string(walked).append("/").append(name);
    if (const auto mount = mounts.find(next); mount != mounts.end() && !mount->second) return false;
    if (std::string target = link_target(next); !target.empty()) {
      if (!target.starts_with('/')) target.insert(0, walked + "/");
      return is_local(mounts, target.append(name.end(), path.data() + path.size()), links + 1);
    }
    walked = next;
  }
  return std::all_of(mounts.begin(), mounts.end(),
                     [&](auto& mount) { return mount.second || !mount.first.starts_with(walked + "/"); });
}

// An overlay gives its files device numbers that no mount has, and so does a subvolume.
Pages pages_by_table(dev_t device) {
  const std::string number = std::to_string(major(device)) + ":" + std::to_string(minor(device));
  const std::string table = read_kernel_file("/proc/self/mountinfo");
  for (const std::string_view line : split(table, '\n')) {
    const std::vector<std::string_view> words = split(line, ' ');
    const auto dash = std::find(words.begin(), words.end(), "-");
    if (words.size() < 3 || words[2] != number || words.end() - dash < 2) continue;
    if (std::find(kMemoryTypes.begin(), kMemoryTypes.end(), dash[1]) != kMemoryTypes.end())
      return Pages::kOnlyInMemory;
    if (dash[1] != "overlay") return Pages::kOwn;
  }
  return Pages::kOfAnotherFile;
}

}  // namespace

Pages pages_of(dev_t device) {
  if (major(device) != 0) return Pages::kOwn;
  static constinit std::array<std::pair<dev_t, Pages>, 16> known{};
  auto& slot = known[minor(device) % known.size()];
  if (const Lock lock; slot.first == device) return slot.second;
  const Pages pages = pages_by_table(device);
  const Lock lock;
  slot = {device, pages};
  return pages;
}

bool is_on_local_storage(const std::string& folder) {
  const Mounts mounts = read_mounts();
  const auto root = mounts.find("/");
  return folder.starts_with('/') && root != mounts.end() && root->second && is_local(mounts, folder, 0);
}

}  // namespace sds
