// Memory that the processes of one user and one job share on a host, with no name and no descriptor.
//
// It is a System V segment that is marked for removal as soon as it exists, so the kernel frees it when its
// last process ends, in whatever way. A file in /dev/shm would outlive a killed job, and would raise SIGBUS
// once that file system is full. A page counts against the control group of the process that first writes it.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string_view>

namespace sds {

// The child of a fork does not inherit it, as the child may become another user. It has to attach anew.
class SharedMemory {
 public:
  struct Wanted {
    std::string_view purpose;  // with the version of what the memory holds
    std::string_view home;
    uint64_t bytes;  // of zeros; one that exists may have a third fewer, or half as many more
    std::function<void(std::byte*)> prepare = {};  // before any other process sees it
  };

  // Null if the system refuses.
  static std::unique_ptr<SharedMemory> attach(const Wanted& wanted);
  SharedMemory(const SharedMemory&) = delete;
  ~SharedMemory();

  // False in the child of a fork, which must not touch the bytes.
  bool is_mapped() const;
  std::span<std::byte> bytes() const;
  // The bytes up to `end` are about to be used. Where the kernel lets it, it makes huge pages of them and of
  // a few more, within `limit`. Each process would otherwise fault on each small page, which takes as long as
  // decoding it.
  void prepare_up_to(const std::byte* end, const std::byte* limit) const;
  // Gives the pages within the range back to the kernel.
  void release(std::span<std::byte> range) const;
  // Processes that come later make another.
  void retire() const;
  bool is_retired() const;

 private:
  struct Label;

  SharedMemory(std::byte* start, size_t size);
  static std::unique_ptr<SharedMemory> adopt(std::byte* start, size_t size);
  static std::unique_ptr<SharedMemory> find(uint64_t scope, uint64_t size);
  Label& label() const;

  std::byte* const start_;
  const size_t size_;
  const uint64_t fork_depth_;
  mutable std::atomic<bool> has_huge_pages_ = true;
};

}  // namespace sds
