#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>

namespace sds {

// XXH3, 64 bits.
uint64_t checksum(const void* data, size_t bytes, uint64_t seed = 0);

// The same, of bytes that come in parts.
class RunningChecksum {
 public:
  RunningChecksum();
  ~RunningChecksum();

  void add(const void* data, size_t bytes);
  uint64_t value() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

// XXH3, 128 bits: enough to take equal hashes for equal bytes.
using StrongHash = std::array<uint64_t, 2>;
StrongHash strong_hash(const void* data, size_t bytes, uint64_t seed);

// Sixteen hexadecimal digits: how routes and replicas are named.
std::string hexadecimal(uint64_t value);

}  // namespace sds
