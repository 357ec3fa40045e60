#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <stdexcept>

namespace sds {

constexpr size_t kMaxRank = 32;  // HDF5's own limit

// A vector that never allocates and copies only what it holds: every traced read makes several.
template <class T, size_t kCapacity = kMaxRank>
class PerAxis {
 public:
  PerAxis() {}  // "= default" would zero the storage under value-initialization
  PerAxis(size_t size, const T& value) {
    while (size_ < size) push_back(value);
  }
  PerAxis(const PerAxis& other) : size_(other.size_) { std::copy_n(other.items_, size_, items_); }
  PerAxis& operator=(const PerAxis& other) {
    if (this != &other) std::copy_n(other.items_, size_ = other.size_, items_);
    return *this;
  }

  void push_back(const T& value) {
    if (size_ == kCapacity) throw std::length_error("too many axes");
    items_[size_++] = value;
  }
  void pop_back() { --size_; }
  size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  T& operator[](size_t axis) { return items_[axis]; }
  const T& operator[](size_t axis) const { return items_[axis]; }
  T& back() { return items_[size_ - 1]; }
  T* begin() { return items_; }
  T* end() { return items_ + size_; }
  const T* begin() const { return items_; }
  const T* end() const { return items_ + size_; }
  bool operator==(const PerAxis& other) const {
    return std::equal(begin(), end(), other.begin(), other.end());
  }

 private:
  size_t size_ = 0;
  T items_[kCapacity];
};

using Dims = PerAxis<uint64_t>;

inline uint64_t product(const Dims& dims) {
  uint64_t result = 1;
  for (uint64_t n : dims) result *= n;
  return result;
}

inline uint64_t ceil_div(uint64_t a, uint64_t b) { return a / b + (a % b != 0); }

}  // namespace sds
