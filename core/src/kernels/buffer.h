#pragma once

#include <cstddef>
#include <memory>

namespace sds {

// Working memory that only grows, and is never cleared. It is aligned, which speeds up File::read.
class Buffer {
 public:
  // What it held is lost if it has to grow.
  std::byte* reserve(size_t bytes) {
    if (bytes > capacity_) {
      data_ = std::make_unique_for_overwrite<CacheLine[]>((bytes - 1) / sizeof(CacheLine) + 1);
      capacity_ = bytes;
    }
    return reinterpret_cast<std::byte*>(data_.get());
  }
  size_t capacity() const { return capacity_; }

 private:
  struct alignas(64) CacheLine {
    std::byte bytes[64];
  };

  std::unique_ptr<CacheLine[]> data_;
  size_t capacity_ = 0;
};

}  // namespace sds
