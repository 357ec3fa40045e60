#include "core/src/virtual/mapping.h"

#include <numeric>
#include <tuple>

#include "core/src/formats/contents.h"
#include "core/src/kernels/copy.h"

namespace sds {
namespace {

constexpr size_t kMaxTransfers = 1024;
constexpr size_t kOrderedMappings = 50;  // with more, HDF5 2 takes those that overlap in an order of its own
constexpr uint64_t kEndless = uint64_t{1} << 60;
constexpr double kMaxFilledCells = 1 << 28;

bool read_ranges(const DeclaredMapping::Hyperslab& hyperslab, std::vector<Range>& ranges, int& unlimited) {
  for (auto [start, stride, count, block] : hyperslab) {
    if (count == kUnlimitedExtent || block == kUnlimitedExtent) {
      unlimited = static_cast<int>(ranges.size());
      block == kUnlimitedExtent ? block = kEndless : count = kEndless / std::max<uint64_t>(1, stride);
    }
    if (count == 0 || block == 0 || (count > 1 && stride < block)) return false;
    ranges.push_back(Range::hyperslab(start, stride, count, block));
  }
  return true;
}

std::string with_number(const std::string& pattern, uint64_t number) {
  std::string name;
  for (size_t i = 0; i < pattern.size(); ++i)
    name += pattern[i] != '%' ? pattern.substr(i, 1) : pattern[++i] == 'b' ? std::to_string(number) : "%";
  return name;
}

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

uint64_t elements_in(const Slab& slab) {
  return std::accumulate(slab.begin(), slab.end(), uint64_t{1},
                         [](uint64_t n, auto& range) { return n * range.length; });
}

std::vector<Mapping> expand(std::span<const DeclaredMapping> declared, const Dims& shape) {
  std::vector<Mapping> mappings;
  for (const DeclaredMapping& each : declared) {
    Mapping mapping;
    if (each.target.size() != shape.size() ||
        !read_ranges(each.target, mapping.target, mapping.target_unlimited) ||
        !read_ranges(each.source, mapping.source, mapping.source_unlimited))
      return {};
    const int axis = mapping.target_unlimited;
    if (axis >= 0) mapping.target[axis].length = mapping.target[axis].count_below(shape[axis]);
    const bool numbered = axis >= 0 && mapping.source_unlimited < 0;
    const uint64_t block = numbered ? each.target[axis][3] : 1;
    if (numbered && mapping.target[axis].length % block != 0) return {};
    for (uint64_t number = 0; number < (numbered ? mapping.target[axis].length / block : 1); ++number) {
      if (mappings.size() == kMaxMappings) return {};
      Mapping& added = mappings.emplace_back(mapping);
      added.file = with_number(each.file, number);
      added.dataset = with_number(each.dataset, number);
      if (!numbered) continue;
      added.target[axis] = Range::dense(mapping.target[axis].at(number * block), block);
      added.target_unlimited = -1;
      added.numbered = true;
      added.follows = declared.size() == 1 ? 0 : number;  // a single mapping has set the shape
    }
  }
  return mappings;
}

bool Mapping::touches(const Slab& wanted) const {
  for (size_t a = 0; a < wanted.size(); ++a) {
    bool common = false;
    for_each_common_run(wanted[a], target[a], [&](auto...) { return !(common = true); });
    if (!common) return false;
  }
  return true;
}

std::optional<Transfer> Mapping::slabs_for(const Dims& source_shape) const {
  if ((!source.empty() && source.size() != source_shape.size()) ||
      (target_unlimited < 0) != (source_unlimited < 0))
    return std::nullopt;
  Transfer slabs;
  for (const Range& range : target) slabs.place.push_back(range);
  for (size_t a = 0; a < source_shape.size(); ++a)
    slabs.source.push_back(source.empty() ? Range::dense(0, source_shape[a]) : source[a]);
  if (target_unlimited >= 0) {
    Range& from = slabs.source[source_unlimited];
    uint64_t& length = slabs.place[target_unlimited].length;
    length = from.length = std::min(length, from.count_below(source_shape[source_unlimited]));
  }
  for (size_t a = 0; a < source_shape.size(); ++a) {
    if (slabs.source[a].count_below(source_shape[a]) != slabs.source[a].length) return std::nullopt;
  }
  return elements_in(slabs.source) == elements_in(slabs.place) ? std::optional(slabs) : std::nullopt;
}

std::optional<std::vector<Transfer>> transfers_for(const Transfer& mapped, const Slab& wanted) {
  if (elements_in(mapped.place) == 0) return std::vector<Transfer>();
  std::vector<Transfer> transfers{{mapped.source, wanted}};
  for (size_t a = 0, partner = 0; a < wanted.size(); ++a) {
    const bool is_paired = mapped.place[a].length > 1;
    while (is_paired && mapped.source[partner].length == 1) ++partner;  // both have as many elements left
    if (is_paired && mapped.source[partner].length != mapped.place[a].length) return std::nullopt;
    const auto along =
        progressions(wanted[a], mapped.place[a], is_paired ? mapped.source[partner] : Range::dense(0, 1));
    if (along.size() * transfers.size() > kMaxTransfers) return std::nullopt;
    std::vector<Transfer> more;
    for (Transfer transfer : transfers) {
      for (const Progression& each : along) {
        transfer.place[a] = Range::hyperslab(each.place, each.place_stride, each.count, each.block);
        if (is_paired)
          transfer.source[partner] =
              Range::hyperslab(each.source, each.source_stride, each.count, each.block);
        more.push_back(transfer);
      }
    }
    transfers.swap(more);
    partner += is_paired ? 1 : 0;
  }
  return transfers;
}

// It marks cells. Along an axis on which no place has a stride, a cell is all between two of their edges.
Filling::Filling(std::span<const Slab> places, const Dims& sides) {
  std::vector<Slab> cells;
  std::ranges::copy_if(places, std::back_inserter(cells), elements_in);
  for (size_t i = 0; i < cells.size();
       ++i) {  // where a source ends within a block, that is a place of its own
    for (size_t a = 0; a < sides.size(); ++a) {
      const Range range = cells[i][a];
      const uint64_t rest = range.length % range.block;
      if (rest == 0) continue;
      if (range.length > rest) cells.emplace_back(Slab(cells[i]))[a].length -= rest;
      cells[i][a] = Range::dense(range.at(range.length - rest), rest);
    }
  }
  Dims counts = sides;
  double total = 1;
  for (size_t a = 0; a < sides.size(); total *= counts[a++]) {
    if (std::ranges::any_of(cells, [&](const Slab& slab) { return slab[a].stride > 1; })) continue;
    std::vector<uint64_t> edges{0, sides[a]};
    for (const Slab& slab : cells) edges.insert(edges.end(), {slab[a].start, slab[a].start + slab[a].length});
    std::ranges::sort(edges);
    edges.erase(std::unique(edges.begin(), edges.end()), edges.end());
    const auto cell_at = [&](uint64_t edge) -> uint64_t {
      return std::ranges::lower_bound(edges, edge) - edges.begin();
    };
    for (Slab& slab : cells) {
      const uint64_t first = cell_at(slab[a].start);
      slab[a] = Range::dense(first, cell_at(slab[a].start + slab[a].length) - first);
    }
    counts[a] = cell_at(sides[a]);
  }
  const Box whole{{Dims(counts.size(), 0), counts}};
  has_holes = overlaps = total > kMaxFilledCells || std::ranges::any_of(cells, [&](const Slab& slab) {
                           return !whole.contains(Selection(slab).bounds());
                         });
  if (has_holes) return;
  std::vector<std::byte> filled(product(counts));
  const Dims strides = packed_strides(counts, source_order(counts.size()), 1);
  uint64_t marked = 0;
  for (const Slab& slab : cells) {
    copy_to_place(std::vector(elements_in(slab), std::byte{1}).data(), slab, strides, 1, 1, filled.data());
    marked += elements_in(slab);
  }
  const uint64_t distinct = std::ranges::count(filled, std::byte{1});
  has_holes = distinct < filled.size();
  overlaps = distinct < marked;
}

// HDF5 fills holes only if it has read fewer elements than were asked for, counting overlaps twice.
const char* Filling::ambiguity(size_t mappings, bool has_fill_value) const {
  if (overlaps && (has_holes || mappings >= kOrderedMappings))
    return "its mappings overlap, and what HDF5 gives then depends on the read";
  return has_holes && !has_fill_value ? "parts of it are not mapped, and it has no fill value" : nullptr;
}

void copy_to_place(const std::byte* from, const Slab& place, const Dims& strides, uint64_t element_bytes,
                   uint64_t step, std::byte* to) {
  CopyAxes loops;
  uint64_t packed = element_bytes;
  for (size_t a = place.size(); a-- > 0;) {
    const Range& range = place[a];
    const uint64_t block = range.stride == 1 ? range.length : range.block;
    loops.push_back({block, packed, strides[a] * step});
    loops.push_back({range.length / block, packed * block, range.stride * strides[a] * step});
    packed *= range.length;
    to += range.start * strides[a] * step;
  }
  copy_strided(from, to, loops, element_bytes);
}

void take_chunks_from(const Dataset& first, Dataset& whole) {
  if (first.chunk.empty()) return;
  for (size_t from_end = whole.shape.size(); from_end > 0; --from_end)
    whole.chunk.push_back(from_end <= first.chunk.size() ? first.chunk[first.chunk.size() - from_end] : 1);
  std::tie(whole.filters, whole.filter_parameters, whole.chunk_cache_bytes) =
      std::tie(first.filters, first.filter_parameters, first.chunk_cache_bytes);
}

}  // namespace sds
