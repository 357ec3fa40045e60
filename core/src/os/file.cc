#include "core/src/os/file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <climits>
#include <cstring>
#include <utility>

#include "core/src/os/env.h"

namespace sds {
namespace {

constexpr uint64_t kMaxSmallFileBytes = 64 << 20;
constexpr uint64_t kHintBytes = 512 << 10;  // Linux cuts a longer hint down to the device's readahead

[[noreturn]] void fail(const std::string& what) {
  throw std::system_error(errno, std::generic_category(), what);
}

constexpr size_t kAliasBytes = 4096;
constexpr size_t kSlowShiftBytes = 32;

// On AMD's Zen, the kernel copies at a third of its speed to a place that is a few bytes further into its
// page than the data is. Large arrays from malloc begin 16 bytes in, so it pays to read them level and move
// them.
bool copies_slowly_when_ahead() {
#if defined(__x86_64__)
  return __builtin_cpu_is("amd");
#else
  return false;
#endif
}

void read_exactly(int descriptor, uint64_t offset, std::byte* to, size_t bytes) {
  for (size_t done = 0; done < bytes;) {
    const ssize_t count = Env::get().pread(descriptor, to + done, bytes - done, offset + done);
    if (count == 0) throw Damaged("a file is truncated");
    if (count < 0 && errno != EINTR) fail("read");
    done += std::max<ssize_t>(count, 0);
  }
}

}  // namespace

bool is_shortage(const std::system_error& error) {
  const int number = error.code().value();
  return number == EMFILE || number == ENFILE || number == ENOMEM;
}

bool is_loss(const std::system_error& error) {
  const int number = error.code().value();
  return number == ENOENT || number == ENOTDIR || number == EISDIR || number == ESPIPE;
}

File::File(const std::string& path, int flags) : descriptor_(Env::get().open(path.c_str(), flags)) {
  if (descriptor_ < 0) fail(path);
  struct stat status {};
  if (Env::get().fstat(descriptor_, &status) != 0) {
    const int error = errno;
    Env::get().close(descriptor_);
    errno = error;
    fail(path);
  }
  device_ = status.st_dev;
  inode_ = status.st_ino;
  size_ = status.st_size;
}

File File::open(const std::string& path) { return {path, O_RDONLY}; }

File File::create(const std::string& path) { return {path, O_WRONLY | O_CREAT | O_EXCL}; }

File File::borrow(int descriptor) {
  File file;
  file.descriptor_ = descriptor;
  file.borrowed_ = true;
  return file;
}

File::File(File&& other) noexcept { *this = std::move(other); }

File& File::operator=(File&& other) noexcept {
  std::swap(descriptor_, other.descriptor_);
  std::swap(borrowed_, other.borrowed_);
  std::swap(device_, other.device_);
  std::swap(inode_, other.inode_);
  std::swap(size_, other.size_);
  return *this;
}

bool is_same_file(int descriptor, uint64_t device, uint64_t inode) noexcept {
  struct stat status {};
  return Env::get().identify(descriptor, &status) == 0 && status.st_dev == device && status.st_ino == inode;
}

File::~File() {
  if (descriptor_ >= 0 && !borrowed_ && is_same_file(descriptor_, device_, inode_))
    Env::get().close(descriptor_);
}

bool File::is_deleted() const {
  struct stat status {};
  return Env::get().fstat(descriptor_, &status) != 0 || status.st_nlink == 0;
}

bool File::is_on_block_device() const {
  struct stat status {};
  return Env::get().identify(descriptor_, &status) == 0 && major(status.st_dev) != 0;
}

void File::read(uint64_t offset, std::byte* to, size_t bytes) const {
  const size_t shift = (reinterpret_cast<uintptr_t>(to) - offset) % kAliasBytes;
  if (shift == 0 || shift >= kSlowShiftBytes || bytes < 4 * kAliasBytes || !copies_slowly_when_ahead()) {
    return read_exactly(descriptor_, offset, to, bytes);
  }
  std::array<std::byte, kSlowShiftBytes> head;
  read_exactly(descriptor_, offset, head.data(), shift);
  read_exactly(descriptor_, offset + shift, to, bytes - shift);
  std::memmove(to + shift, to, bytes - shift);
  std::memcpy(to, head.data(), shift);
}

void File::write(uint64_t offset, const std::byte* from, size_t bytes) const {
  for (size_t done = 0; done < bytes;) {
    const ssize_t count = Env::get().pwrite(descriptor_, from + done, bytes - done, offset + done);
    if (count < 0 && errno != EINTR) fail("write");
    done += std::max<ssize_t>(count, 0);
  }
}

void File::sync() const {
  if (Env::get().fsync(descriptor_) != 0) fail("sync");
}

void File::reserve(uint64_t bytes) const { Env::get().fallocate(descriptor_, bytes); }

void File::start_reading(uint64_t offset, uint64_t bytes) const {
  for (uint64_t done = 0; done < bytes; done += kHintBytes) {
    Env::get().fadvise(descriptor_, offset + done, std::min(kHintBytes, bytes - done), POSIX_FADV_WILLNEED);
  }
}

void File::expect_sequential_reads() const { Env::get().fadvise(descriptor_, 0, 0, POSIX_FADV_SEQUENTIAL); }

void File::start_writing_back(uint64_t offset, uint64_t bytes) const {
  Env::get().sync_file_range(descriptor_, offset, bytes, SYNC_FILE_RANGE_WRITE);
}

void prepare_for_writing(std::byte* memory, size_t bytes) {
  constexpr int kPopulateWrite = 23;  // MADV_POPULATE_WRITE; a kernel before 5.14 just refuses it
  const auto page = static_cast<size_t>(getpagesize());
  const size_t shift = -reinterpret_cast<uintptr_t>(memory) % page;
  if (bytes >= shift + page) madvise(memory + shift, (bytes - shift) / page * page, kPopulateWrite);
}

std::string read_small_file(const std::string& path) {
  const File file = File::open(path);
  if (file.size_at_open() > kMaxSmallFileBytes) throw Damaged("a file is too large");
  std::string bytes(file.size_at_open(), '\0');
  file.read(0, reinterpret_cast<std::byte*>(bytes.data()), bytes.size());
  return bytes;
}

std::string read_kernel_file(const std::string& path) {
  Env& env = Env::get();
  std::string text;
  const int descriptor = env.open(path.c_str(), O_RDONLY);
  if (descriptor < 0) return text;
  char part[4096];
  for (ssize_t count = 0; (count = env.read(descriptor, part, sizeof part)) > 0;) text.append(part, count);
  env.close(descriptor);
  return text;
}

std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> parts;
  for (size_t first = 0, end = 0; first < text.size(); first = end + 1) {
    end = std::min(text.find(separator, first), text.size());
    if (end > first) parts.push_back(text.substr(first, end - first));
  }
  return parts;
}

std::string link_target(const std::string& path) {
  char target[PATH_MAX];
  return {target, static_cast<size_t>(
                      std::max<ssize_t>(0, Env::get().readlink(path.c_str(), target, sizeof target)))};
}

void rename_file(const std::string& from, const std::string& to) {
  if (Env::get().rename(from.c_str(), to.c_str()) != 0) fail(from);
}

void remove_file(const std::string& path) {
  if (Env::get().unlink(path.c_str()) != 0) fail(path);
}

uint64_t descriptor_limit() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  return limit.rlim_cur;
}

}  // namespace sds
