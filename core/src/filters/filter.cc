#include "core/src/filters/filter.h"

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

const Filter* Filter::numbered(uint64_t number) {
  return Registered<Filter>::find([&](const Filter& filter) { return filter.number == number; });
}

std::optional<FilterChain> FilterChain::of(const Dims& numbers, FilterParameters parameters) {
  FilterChain chain;
  int compressors = 0;  // between two, the size would not be known
  for (const uint64_t number : numbers) {
    const Filter* filter = Filter::numbered(number);
    if (filter == nullptr || parameters.empty() || parameters[0] >= parameters.size()) return std::nullopt;
    const FilterParameters own = parameters.subspan(1, parameters[0]);
    parameters = parameters.subspan(1 + own.size());
    if (!filter->accepts(own) || (filter->compresses(own) && ++compressors > 1)) return std::nullopt;
    chain.filters_.emplace_back(filter, own);
  }
  return chain;
}

void FilterChain::undo(uint32_t skipped, Bytes stored, std::span<std::byte> to, Decoder& decoder) const {
  const auto was_applied = [&](size_t i) { return (skipped >> i & 1) == 0; };
  size_t stage = 0;
  for (size_t i = filters_.size(); i-- > 0;) {
    if (!was_applied(i)) continue;
    const auto& [filter, parameters] = filters_[i];
    if (filter->checksum_bytes > 0) {
      filter->undo(parameters, stored, {}, decoder);
      stored = take_front(stored, stored.size() - filter->checksum_bytes);
      continue;
    }
    uint64_t bytes = to.size();
    bool last = true;
    for (size_t earlier = 0; earlier < i; ++earlier) {
      if (!was_applied(earlier)) continue;
      last = false;
      bytes += filters_[earlier].first->checksum_bytes;
    }
    if (last) return filter->undo(parameters, stored, to, decoder);
    if (!filter->compresses(parameters)) bytes = stored.size();
    const std::span result(decoder.stages[stage++ % 2].reserve(bytes + 1), bytes);
    filter->undo(parameters, stored, result, decoder);
    stored = result;
  }
  require_decodable(stored.size() == to.size());
  std::copy(stored.begin(), stored.end(), to.begin());
}

}  // namespace sds
