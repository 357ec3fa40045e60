// The envelope of every stored message: a header with the format's version, the length and a checksum.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace sds {

enum class Format : uint8_t {
  kArchive = 'A',
  kManifest = 'M',
  kRoute = 'R',
  kTrace = 'T',
  kSeenPatterns = 'W'
};

constexpr size_t kSealBytes = 20;

// Fills in the header, for which `sealed` has kSealBytes of room before its message. Does not allocate.
void seal_in_place(Format format, std::span<char> sealed);
std::string seal(Format format, std::string_view message);

// Takes one sealed message off the front of `bytes`. Throws Damaged, also for a version from a later release.
std::string_view unseal(Format format, std::string_view& bytes);

// Whether `bytes` could be the beginning of a sealed message that is still being written.
bool is_unfinished(Format format, std::string_view bytes);

}  // namespace sds
