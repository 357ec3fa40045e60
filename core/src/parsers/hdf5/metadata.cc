#include "core/src/parsers/hdf5/metadata.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "core/src/os/lock.h"

namespace sds {

constexpr uint64_t kMaxBlockBytes = 16 << 20;
constexpr uint64_t kKeptBlockBytes = 2 << 20;
constexpr size_t kKeptSets = 2;

Bytes Cursor::take(uint64_t bytes) {
  require_format(bytes <= rest_.size());
  const Bytes front = rest_.first(bytes);
  rest_ = rest_.subspan(bytes);
  return front;
}

uint64_t Cursor::number(size_t bytes) {
  require_format(bytes <= sizeof(uint64_t));
  uint64_t value = 0;
  std::copy_n(take(bytes).data(), bytes, reinterpret_cast<std::byte*>(&value));
  return value;
}

uint64_t Cursor::address() {
  const uint64_t value = number(format_.address_bytes);
  return static_cast<size_t>(std::countr_one(value)) == 8 * format_.address_bytes ? kNoAddress : value;
}

bool Cursor::next_is(std::string_view signature) const {
  if (signature.empty()) return true;  // memcmp may not be given null
  return rest_.size() >= signature.size() &&
         std::memcmp(rest_.data(), signature.data(), signature.size()) == 0;
}

uint32_t lookup3(Bytes data) {
  const uint32_t seed = 0xdeadbeef + static_cast<uint32_t>(data.size());
  uint32_t state[3] = {seed, seed, seed};
  while (!data.empty()) {
    uint32_t words[3] = {};
    const size_t taken = std::min(data.size(), sizeof words);
    std::memcpy(words, data.data(), taken);
    data = data.subspan(taken);
    for (int i = 0; i < 3; ++i) state[i] += words[i];
    int round = 0;
    if (data.empty()) {
      for (const int bits : {14, 11, 25, 16, 4, 14, 24}) {
        const uint32_t other = state[++round % 3];
        state[(round + 1) % 3] = (state[(round + 1) % 3] ^ other) - std::rotl(other, bits);
      }
    } else {
      for (const int bits : {4, 6, 8, 16, 19, 4}) {
        uint32_t& other = state[(round + 2) % 3];
        state[round % 3] = (state[round % 3] - other) ^ std::rotl(other, bits);
        other += state[++round % 3];
      }
    }
  }
  return state[2];
}

Bytes checked_block(Bytes block) {
  require_format(block.size() >= sizeof(uint32_t));
  const Bytes data = block.first(block.size() - sizeof(uint32_t));
  const uint32_t expected = lookup3(data);
  require_format(std::memcmp(&expected, data.data() + data.size(), sizeof expected) == 0);
  return data;
}

void MetadataBlocks::turn_to(uint64_t source_key) {
  if (bytes_ > kKeptBlockBytes) *this = {};
  source_ = source_key;
}

MetadataBlocks::Block* MetadataBlocks::find(uint64_t address, uint64_t bytes) {
  require_format(bytes > 0 && bytes <= kMaxBlockBytes);
  const Key key{source_, address, bytes};
  const auto [found, added] = blocks_.try_emplace(key);
  if (added) missing_.push_back(key);
  return found->second.bytes.empty() ? nullptr : &found->second;
}

bool MetadataBlocks::load_missing(const Storage& storage, const FileFormat& format) {
  for (const Key& key : missing_) {
    require_format(format.holds(key.address, key.bytes));
    if (missing_.size() > 1) storage.start_reading(format.base + key.address, key.bytes);
  }
  for (const Key& key : missing_) {
    std::vector<std::byte>& bytes = blocks_[key].bytes;
    bytes.resize(key.bytes);
    storage.read(format.base + key.address, bytes.data(), bytes.size());
    bytes_ += key.bytes + 2 * sizeof(Block);
  }
  const bool loaded = !missing_.empty();
  missing_.clear();
  return loaded;
}

std::unique_ptr<MetadataBlocks> MetadataCache::borrow() {
  const Lock lock;
  if (idle_.empty()) return std::make_unique<MetadataBlocks>();
  std::unique_ptr<MetadataBlocks> blocks = std::move(idle_.back());
  idle_.pop_back();
  return blocks;
}

void MetadataCache::hand_back(std::unique_ptr<MetadataBlocks> blocks) {
  const Lock lock;
  if (idle_.size() < kKeptSets) idle_.push_back(std::move(blocks));
}

}  // namespace sds
