#include "core/src/filters/filter.h"

#include <pthread.h>

#include <atomic>
#include <bit>
#include <cstring>

#include "core/src/os/file.h"

namespace sds {

void require_decodable(bool condition) {
  if (!condition) throw Damaged("a chunk does not decode");
}

Bytes take_front(Bytes& stored, uint64_t bytes) {
  require_decodable(bytes <= stored.size());
  const Bytes front = stored.first(bytes);
  stored = stored.subspan(bytes);
  return front;
}

uint64_t take_big_endian(Bytes& stored, size_t bytes) {
  uint64_t value = 0;
  for (const std::byte byte : take_front(stored, bytes)) value = value << 8 | std::to_integer<uint64_t>(byte);
  return value;
}

uint64_t take_little_endian(Bytes& stored, size_t bytes) {
  uint64_t value = 0;
  std::memcpy(&value, take_front(stored, bytes).data(), bytes);
  return value;
}

std::span<std::byte> room_for(uint64_t bytes, std::span<std::byte> to) {
  require_decodable(bytes <= to.size());
  return to.first(bytes);
}

const Filter* Filter::numbered(uint64_t number) {
  return Registered<Filter>::find([&](const Filter& filter) { return filter.number == number; });
}

std::optional<FilterChain> FilterChain::of(const Dims& numbers, FilterParameters parameters) {
  FilterChain chain;
  for (const uint64_t number : numbers) {
    const Filter* filter = Filter::numbered(number);
    if (filter == nullptr || parameters.empty() || parameters[0] >= parameters.size()) return std::nullopt;
    const FilterParameters own = parameters.subspan(1, parameters[0]);
    parameters = parameters.subspan(1 + own.size());
    if (!filter->accepts(own)) return std::nullopt;
    chain.filters_.emplace_back(filter, own);
  }
  return chain;
}

static constinit std::atomic<uint64_t> decoded_chunks = 0;

// What was decoded ahead of a read is still uncounted at a fork, and is not the child's.
__attribute__((constructor)) static void count_anew_after_forks() {
  pthread_atfork(nullptr, nullptr, [] { decoded_chunks = 0; });
}

uint64_t take_count_of_decoded_chunks() { return decoded_chunks.exchange(0); }

double FilterChain::undo(uint32_t skipped, Bytes stored, std::span<std::byte> to, Decoder& decoder,
                         const ChunkPart* part) const {
  decoded_chunks.fetch_add(1, std::memory_order_relaxed);
  // Between two filters the size is not known. None adds more than this to data that it cannot shrink.
  const size_t most_between = to.size() + to.size() / 8 + 1024;
  const auto first_applied = static_cast<size_t>(std::countr_one(skipped));
  size_t stage = 0;
  for (size_t i = filters_.size(); i-- > first_applied;) {
    if ((skipped >> i & 1) != 0) continue;
    const auto& [filter, parameters] = filters_[i];
    if (filter->checksum_bytes > 0) {
      filter->undo(parameters, stored, {}, decoder);
      stored = take_front(stored, stored.size() - filter->checksum_bytes);
    } else if (i > first_applied) {
      const std::span result(decoder.stages[stage++ % 2].reserve(most_between), most_between);
      stored = result.first(filter->undo(parameters, stored, result, decoder));
    } else if (part != nullptr && filter->undo_part != nullptr) {
      return filter->undo_part(parameters, stored, to, *part, decoder);
    } else {
      require_decodable(filter->undo(parameters, stored, to, decoder) == to.size());
      return 1;
    }
  }
  require_decodable(stored.size() == to.size());
  std::copy(stored.begin(), stored.end(), to.begin());
  return 1;
}

}  // namespace sds
