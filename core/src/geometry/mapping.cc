#include "core/src/geometry/mapping.h"

#include <tuple>

namespace sds {
namespace {

constexpr size_t kMaxTransfers = 1024;

// How many of its indices follow each other from this one on.
uint64_t run_from(const Range& range, uint64_t ordinal) {
  const uint64_t left = range.length - ordinal;
  return range.stride == range.block ? left
                                     : std::min(left, range.block - (ordinal + range.skip) % range.block);
}

// Calls `visit(ordinal in a, ordinal in b, length)` for the runs that both have, while it returns true.
template <class Visit>
void for_each_common_run(const Range& a, const Range& b, const Visit& visit) {
  for (uint64_t i = 0, j = 0; i < a.length && j < b.length;) {
    if (a.at(i) < b.at(j)) {
      i = a.count_below(b.at(j));
    } else if (b.at(j) < a.at(i)) {
      j = b.count_below(a.at(i));
    } else {
      const uint64_t length = std::min(run_from(a, i), run_from(b, j));
      if (!visit(i, j, length)) return;
      i += length;
      j += length;
    }
  }
}

// Equal runs at equal distances, on both sides.
struct Progression {
  uint64_t place;
  uint64_t source;
  uint64_t block;
  uint64_t count = 1;
  uint64_t place_stride = 0;
  uint64_t source_stride = 0;

  bool take(uint64_t next_place, uint64_t next_source, uint64_t length) {
    if (length != block) return false;
    if (count == 1)
      std::tie(place_stride, source_stride) = std::pair(next_place - place, next_source - source);
    if (next_place != place + count * place_stride || next_source != source + count * source_stride)
      return false;
    ++count;
    return true;
  }
};

std::vector<Progression> progressions(const Range& wanted, const Range& target, const Range& source) {
  std::vector<Progression> found;
  for_each_common_run(wanted, target, [&](uint64_t place, uint64_t ordinal, uint64_t length) {
    for (uint64_t done = 0, part = 0; done < length && found.size() <= kMaxTransfers; done += part) {
      part = std::min(length - done, run_from(source, ordinal + done));
      const uint64_t index = source.at(ordinal + done);
      if (found.empty() || !found.back().take(place + done, index, part))
        found.push_back({place + done, index, part});
    }
    return found.size() <= kMaxTransfers;
  });
  return found;
}

}  // namespace

bool touches(const Mapping& mapping, const Slab& wanted) {
  for (size_t a = 0; a < wanted.size(); ++a) {
    bool common = false;
    for_each_common_run(wanted[a], mapping.target[a], [&](auto...) { return !(common = true); });
    if (!common) return false;
  }
  return true;
}

std::optional<PairedSlabs> PairedSlabs::of(const Mapping& mapping, const Dims& source_shape) {
  if (!mapping.source.empty() && mapping.source.size() != source_shape.size()) return std::nullopt;
  PairedSlabs paired;
  for (const Range& range : mapping.target) paired.target_.push_back(range);
  for (size_t a = 0; a < source_shape.size(); ++a)
    paired.source_.push_back(mapping.source.empty() ? Range::dense(0, source_shape[a]) : mapping.source[a]);
  const auto counts = [](const Slab& slab, size_t a, int unlimited) {
    return slab[a].length > 1 || static_cast<int>(a) == unlimited;
  };
  size_t partner = 0;
  const auto skip_single = [&] {
    while (partner < source_shape.size() && !counts(paired.source_, partner, mapping.source_unlimited))
      ++partner;
  };
  for (size_t a = 0; a < paired.target_.size(); ++a) {
    paired.partners_.push_back(-1);
    if (!counts(paired.target_, a, mapping.target_unlimited)) continue;
    skip_single();
    if (partner == source_shape.size()) return std::nullopt;
    Range& target = paired.target_[a];
    Range& source = paired.source_[partner];
    const bool unlimited = static_cast<int>(a) == mapping.target_unlimited;
    if (unlimited != (static_cast<int>(partner) == mapping.source_unlimited)) return std::nullopt;
    if (unlimited)
      target.length = source.length = std::min(target.length, source.count_below(source_shape[partner]));
    if (target.length != source.length) return std::nullopt;
    paired.partners_.back() = static_cast<int>(partner++);
  }
  skip_single();
  if (partner < source_shape.size()) return std::nullopt;
  for (size_t a = 0; a < source_shape.size(); ++a) {
    if (paired.source_[a].count_below(source_shape[a]) != paired.source_[a].length) return std::nullopt;
  }
  return paired;
}

std::optional<std::vector<Transfer>> PairedSlabs::transfers_for(const Slab& wanted) const {
  std::vector<Transfer> transfers{{source_, wanted}};
  for (size_t a = 0; a < wanted.size(); ++a) {
    const int partner = partners_[a];
    const auto along =
        progressions(wanted[a], target_[a], partner < 0 ? Range::dense(0, 1) : source_[partner]);
    if (along.size() * transfers.size() > kMaxTransfers) return std::nullopt;
    std::vector<Transfer> more;
    for (Transfer transfer : transfers) {
      for (const Progression& each : along) {
        transfer.place[a] = Range::hyperslab(each.place, each.place_stride, each.count, each.block);
        if (partner >= 0)
          transfer.source[partner] =
              Range::hyperslab(each.source, each.source_stride, each.count, each.block);
        more.push_back(transfer);
      }
    }
    transfers.swap(more);
  }
  return transfers;
}

}  // namespace sds
