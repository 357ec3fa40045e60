#pragma once

#include "core/src/os/env.h"
#include "core/src/os/mounts.h"
#include "core/src/storage/storage.h"

namespace sds {

// A file that is open.
class LocalFile final : public Storage {
 public:
  explicit LocalFile(File file) : file(std::move(file)) {}
  // The caller's descriptor, which has to be open whenever this is used.
  explicit LocalFile(int descriptor) : file(File::borrow(descriptor)) {}

  void read(uint64_t offset, std::byte* to, size_t bytes) const override { file.read(offset, to, bytes); }
  void start_reading(uint64_t offset, uint64_t bytes) const override { file.start_reading(offset, bytes); }
  // A shared file system may read ahead very little.
  bool reads_ahead() const override { return file.is_on_block_device(); }
  Version version() const override {
    struct stat status {};
    return Env::get().fstat(file.descriptor(), &status) == 0 ? version_of(status) : Version();
  }
  bool expose_writes(Waiting waiting) const override {
    return expose_mapped_writes(file.descriptor(), waiting);
  }

  static Version version_of(const struct stat& status) {
    return {Source::of({}, status), is_only_in_memory(status.st_dev)};
  }

  const File file;
};

}  // namespace sds
