// For each element size and number of fields, prints the GB/s of the kernel, two plain loops and memcpy.
#include <algorithm>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <vector>

#include "core/src/kernels/transpose.h"

constexpr size_t kBytes = 64 << 20;

template <class Run>
double speed(const Run& run) {
  std::vector<double> seconds;
  for (int repeat = 0; repeat < 7; ++repeat) {
    const auto began = std::chrono::steady_clock::now();
    run();
    asm volatile("" ::: "memory");
    seconds.push_back(std::chrono::duration<double>(std::chrono::steady_clock::now() - began).count());
  }
  std::sort(seconds.begin(), seconds.end());
  return kBytes / seconds[3] / 1e9;
}

template <class T>
void measure(size_t fields) {
  std::vector<T> from(kBytes / sizeof(T)), to(from.size()), expected(from.size());
  std::generate(from.begin(), from.end(),
                [n = uint64_t{1}]() mutable { return (n *= 0x9e3779b97f4a7c15) >> 20; });
  const size_t records = from.size() / fields;
  const T* __restrict in = from.data();
  T* __restrict out = expected.data();
  const double copying = speed([&] { std::memcpy(to.data(), in, kBytes); });
  const double by_rows = speed([=] {
    for (size_t r = 0; r < records; ++r) {
      for (size_t f = 0; f < fields; ++f) out[f * records + r] = in[r * fields + f];
    }
  });
  const double by_columns = speed([=] {
    for (size_t f = 0; f < fields; ++f) {
      for (size_t r = 0; r < records; ++r) out[f * records + r] = in[r * fields + f];
    }
  });
  const double kernel = speed([&] {
    sds::transpose(reinterpret_cast<const std::byte*>(in), fields * sizeof(T),
                   reinterpret_cast<std::byte*>(to.data()), records * sizeof(T), records, fields, sizeof(T));
  });
  if (to != expected) std::abort();
  std::printf("%zu %zu %.1f %.1f %.1f %.1f\n", sizeof(T), fields, kernel, by_rows, by_columns, copying);
}

int main() {
  for (const size_t fields : {2, 4, 8, 16}) measure<uint8_t>(fields);
  for (const size_t fields : {2, 4, 8, 16}) measure<uint32_t>(fields);
  for (const size_t fields : {2, 4, 8, 16}) measure<uint64_t>(fields);
}
