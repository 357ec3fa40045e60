// Files, through the Env. Failures throw std::system_error.
#pragma once

#include <sys/stat.h>

#include <cstddef>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>
#include <system_error>
#include <vector>

namespace sds {

// Stored bytes are not what was written.
struct Damaged : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// Whether the process ran out of descriptors or memory, which says nothing about the file.
bool is_shortage(const std::system_error& error);

// Whether the file is missing or is no regular file. Other errors, such as EIO or ESTALE, may pass.
bool is_loss(const std::system_error& error);

// Owns a descriptor. Reads are by pread, since a truncated file under mmap would kill the program.
class File {
 public:
  static File open(const std::string& path);
  static File create(const std::string& path);
  // Another's descriptor, which is not closed. Its size is not known.
  static File borrow(int descriptor);
  File(File&& other) noexcept;
  File& operator=(File&& other) noexcept;
  ~File();

  int descriptor() const { return descriptor_; }
  uint64_t size_at_open() const { return size_; }
  bool is_deleted() const;
  bool is_on_block_device() const;
  // Throws Damaged if the file ends first.
  void read(uint64_t offset, std::byte* to, size_t bytes) const;
  void write(uint64_t offset, const std::byte* from, size_t bytes) const;
  void sync() const;

  // Hints, which cannot fail.
  void reserve(uint64_t bytes) const;
  void start_reading(uint64_t offset, uint64_t bytes) const;
  void expect_sequential_reads() const;
  void start_writing_back(uint64_t offset, uint64_t bytes) const;

 private:
  File() = default;
  File(const std::string& path, int flags);

  int descriptor_ = -1;
  bool borrowed_ = false;
  dev_t device_ = 0;
  ino_t inode_ = 0;
  uint64_t size_ = 0;
};

// Maps the pages of memory that is about to be written, in one call instead of one fault for each.
void prepare_for_writing(std::byte* memory, size_t bytes);

// A route or a manifest, whole.
std::string read_small_file(const std::string& path);

// A file of /proc or /sys, which does not tell its size. Empty if it cannot be read.
std::string read_kernel_file(const std::string& path);

// The parts of such a file, or of a path, that are not empty.
std::vector<std::string_view> split(std::string_view text, char separator);

// Empty if the path is no symbolic link.
std::string link_target(const std::string& path);
void rename_file(const std::string& from, const std::string& to);
void remove_file(const std::string& path);
uint64_t descriptor_limit();

// A program that closes all its descriptors may have reused the number for a file of its own.
bool is_same_file(int descriptor, uint64_t device, uint64_t inode) noexcept;

}  // namespace sds
