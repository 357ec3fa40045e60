// Whatever leaves the list is let go after the lock, since closing is I/O too.
#include "core/src/tiles/open_files.h"

#include "core/src/formats/index.h"
#include "core/src/os/lock.h"

namespace sds {

ReplicaFile::ReplicaFile(const Replica& replica, uint64_t number)
    : OpenStorage{local},
      local(File::open(replica.folder + "/" + (number == kIndexFile ? kIndexName : subfile_name(number)))) {}

OpenFiles::OpenFiles() : most_(std::clamp<uint64_t>(descriptor_limit() / 64, 3, 64)) {}

std::shared_ptr<ReplicaFile> OpenFiles::get(const Replica& replica, uint64_t number) {
  std::shared_ptr<ReplicaFile> oldest;
  {
    const Lock lock;
    for (Entry& entry : entries_) {
      if (entry.replica != replica.manifest.id || entry.number != number) continue;
      entry.last_use = ++uses_;
      return entry.file;
    }
    if (entries_.size() >= most_) {
      const auto found = std::min_element(entries_.begin(), entries_.end(),
                                          [](auto& a, auto& b) { return a.last_use < b.last_use; });
      oldest = std::move(found->file);
      entries_.erase(found);
    }
  }
  oldest.reset();
  auto opened = std::make_shared<ReplicaFile>(replica, number);
  const Lock lock;
  if (entries_.size() < most_) entries_.push_back({replica.manifest.id, number, ++uses_, opened});
  return opened;
}

bool OpenFiles::empty() const {
  const Lock lock;
  return entries_.empty();
}

void OpenFiles::close_all() {
  std::vector<Entry> closing;
  const Lock lock;
  closing.swap(entries_);
}

void OpenFiles::close_deleted() {
  std::vector<Entry> seen;
  {
    const Lock lock;
    seen = entries_;
  }
  for (const Entry& each : seen) {
    if (!each.file->local.file.is_deleted()) continue;
    const Lock lock;
    std::erase_if(entries_, [&](const Entry& entry) { return entry.file == each.file; });
  }
}

}  // namespace sds
