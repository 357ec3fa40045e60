#pragma once

#include <cstddef>
#include <memory>

namespace sds {

// Working memory that only grows, and is never cleared.
class Buffer {
 public:
  // What it held is lost if it has to grow.
  std::byte* reserve(size_t bytes) {
    if (bytes > capacity_) {
      data_ = std::make_unique_for_overwrite<std::byte[]>(bytes);
      capacity_ = bytes;
    }
    return data_.get();
  }
  size_t capacity() const { return capacity_; }

 private:
  std::unique_ptr<std::byte[]> data_;
  size_t capacity_ = 0;
};

}  // namespace sds
