// The one seam between the core and the file system. Tests put an Env of their own in its place, to inject
// faults. Each method is the system call of that name: it sets errno, and neither allocates nor throws.
#pragma once

#include <sys/stat.h>
#include <sys/types.h>

#include <cstddef>
#include <cstdint>

namespace sds {

class Env {
 public:
  static Env& get() { return *current_; }
  // Not while another thread may use the core. Null brings the real one back.
  static void replace(Env* env);

  virtual int open(const char* path, int flags);
  virtual int close(int descriptor);
  virtual ssize_t read(int descriptor, void* to, size_t bytes);
  virtual ssize_t pread(int descriptor, void* to, size_t bytes, uint64_t offset);
  virtual ssize_t write(int descriptor, const void* from, size_t bytes);
  virtual ssize_t pwrite(int descriptor, const void* from, size_t bytes, uint64_t offset);
  virtual int fstat(int descriptor, struct stat* status);
  // Only the device and the inode, for which no server has to be asked.
  virtual int identify(int descriptor, struct stat* status);
  virtual int stat(const char* path, struct stat* status);
  virtual int access(const char* path, int rights);
  virtual ssize_t readlink(const char* path, char* to, size_t bytes);
  virtual char* realpath(const char* path, char* to);
  virtual int rename(const char* from, const char* to);
  virtual int unlink(const char* path);
  virtual int fchmod(int descriptor, mode_t mode);
  virtual int fadvise(int descriptor, uint64_t offset, uint64_t bytes, int advice);
  virtual int fallocate(int descriptor, uint64_t bytes);
  virtual int fsync(int descriptor);
  virtual int sync_file_range(int descriptor, uint64_t offset, uint64_t bytes, unsigned flags);

 protected:
  ~Env() = default;  // trivial, as reads may go on while the process exits

 private:
  static Env* current_;
};

}  // namespace sds
