// What the kernel's table of mounts tells. Asking it touches no file system, so it cannot hang.
#pragma once

#include <sys/types.h>

#include <string>

namespace sds {

// Whether a folder, the way to it and all below it lie in memory or on this host's own disks.
bool is_on_local_storage(const std::string& folder);

enum class Pages {
  kOwn,            // they are the file's, and are written back to storage
  kOfAnotherFile,  // or may be, as under an overlay
  kOnlyInMemory
};

// Of the files on a device. Not under the lock.
Pages pages_of(dev_t device);
// Then no timestamp tells of a write through a mapping.
inline bool is_only_in_memory(dev_t device) { return pages_of(device) == Pages::kOnlyInMemory; }

}  // namespace sds
