#pragma once

#include <mutex>
#include <optional>

#include "core/src/os/descriptors.h"
#include "core/src/storage/local_file.h"

namespace sds {

// One version of a file, by a path that the program has used. It is opened only once bytes are needed, and
// refuses them if it is another version by then, or if closing it would drop a lock of the program's. It
// refers to its arguments.
class NamedFile final : public Storage {
 public:
  // With no `locks`, the caller has found that there is none.
  NamedFile(const std::string& path, const Source& source, const PosixLocks* locks)
      : path_(path), source_(source), locks_(locks) {}

  void read(uint64_t offset, std::byte* to, size_t bytes) const override { opened().read(offset, to, bytes); }
  void start_reading(uint64_t offset, uint64_t bytes) const override {
    opened().start_reading(offset, bytes);
  }
  bool reads_ahead() const override { return opened().reads_ahead(); }
  bool expose_writes(Waiting waiting) const override { return opened().expose_writes(waiting); }
  Version version() const override {
    if (const std::lock_guard lock(mutex_); file_) return file_->version();
    struct stat status {};
    return Env::get().stat(path_.c_str(), &status) == 0 ? LocalFile::version_of(status) : Version();
  }

 private:
  const LocalFile& opened() const {
    const std::lock_guard lock(mutex_);
    if (file_) return *file_;
    if (locks_ != nullptr && locks_->has_any_on(source_.inode)) throw Refused(pb::Fallback::FILE_LOCKED);
    if (file_.emplace(File::open(path_)).holds(source_)) return *file_;
    file_.reset();
    throw Refused(pb::Fallback::SOURCE_CHANGED);
  }

  const std::string& path_;
  const Source& source_;
  const PosixLocks* locks_;
  mutable std::mutex mutex_;
  mutable std::optional<LocalFile> file_;
};

}  // namespace sds
