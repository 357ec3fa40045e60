#include "core/src/formats/seal.h"

#include <bit>
#include <cstring>

#include "core/src/kernels/checksum.h"
#include "core/src/os/file.h"

namespace sds {
namespace {

constexpr uint32_t kVersion = 1;  // of all formats so far; the manifest's covers its whole folder

struct [[gnu::packed]] Header {
  char magic[4];
  uint32_t version;
  uint32_t length;
  uint64_t checksum;
};
static_assert(sizeof(Header) == kSealBytes);
static_assert(std::endian::native == std::endian::little,
              "stored headers and index records are little-endian");

Header header_for(Format format, std::string_view message) {
  return {{'S', 'D', 'S', static_cast<char>(format)},
          kVersion,
          static_cast<uint32_t>(message.size()),
          checksum(message.data(), message.size())};
}

Header header_of(std::string_view bytes) {
  Header header{};
  std::memcpy(&header, bytes.data(), sizeof header);
  return header;
}

}  // namespace

void seal_in_place(Format format, std::span<char> sealed) {
  const Header header = header_for(format, {sealed.data() + kSealBytes, sealed.size() - kSealBytes});
  std::memcpy(sealed.data(), &header, sizeof header);
}

std::string seal(Format format, std::string_view message) {
  std::string sealed(kSealBytes, '\0');
  sealed += message;
  seal_in_place(format, sealed);
  return sealed;
}

std::string_view unseal(Format format, std::string_view& bytes) {
  if (bytes.size() < kSealBytes) throw Damaged("it is truncated");
  const Header stored = header_of(bytes);
  const std::string_view message = bytes.substr(kSealBytes, stored.length);
  const Header expected = header_for(format, message);
  if (std::memcmp(stored.magic, expected.magic, sizeof stored.magic) != 0)
    throw Damaged("it is not an SDS file");
  if (stored.version != kVersion) throw Damaged("its format version is unknown");
  if (stored.length != expected.length) throw Damaged("it is truncated");
  if (stored.checksum != expected.checksum) throw Damaged("its checksum is wrong");
  bytes.remove_prefix(kSealBytes + message.size());
  return message;
}

bool is_unfinished(Format format, std::string_view bytes) {
  const Header expected = header_for(format, {});
  const std::string_view opening(reinterpret_cast<const char*>(&expected), offsetof(Header, length));
  if (!opening.starts_with(bytes.substr(0, opening.size()))) return false;
  return bytes.size() < kSealBytes || bytes.size() - kSealBytes < header_of(bytes).length;
}

}  // namespace sds
