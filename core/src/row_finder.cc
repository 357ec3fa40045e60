#include "core/src/row_finder.h"

#include <bit>
#include <set>

namespace sds {
namespace {

constexpr size_t kProbes = 8;
constexpr size_t kKeptRows = 1 << 20;
constexpr uint64_t kMaxRows = 8 << 20;  // bounds the memory of one search
constexpr uint64_t kRowsAtOnce = 1 << 18;
constexpr uint64_t kUnknown = UINT64_MAX;

// The wanted rows, for asking about many rows of which most are not wanted.
class WantedRows {
 public:
  explicit WantedRows(std::span<const uint64_t> rows)
      : rows_(rows), shift_(62 - std::bit_width(rows.size())), slots_(uint64_t{1} << (64 - shift_), kEmpty) {
    for (uint32_t i = 0; i < rows.size(); ++i) {
      size_t slot = first_slot(rows[i]);
      while (slots_[slot] != kEmpty && rows_[slots_[slot]] != rows[i]) slot = next(slot);
      if (slots_[slot] == kEmpty) slots_[slot] = i;
    }
  }

  // Where the row is first wanted.
  std::optional<uint32_t> index_of(uint64_t row) const {
    for (size_t slot = first_slot(row); slots_[slot] != kEmpty; slot = next(slot)) {
      if (rows_[slots_[slot]] == row) return slots_[slot];
    }
    return std::nullopt;
  }

 private:
  static constexpr uint32_t kEmpty = UINT32_MAX;
  size_t first_slot(uint64_t row) const { return row * 0x9e3779b97f4a7c15 >> shift_; }
  size_t next(size_t slot) const { return (slot + 1) & (slots_.size() - 1); }

  std::span<const uint64_t> rows_;
  int shift_;
  std::vector<uint32_t> slots_;
};

// Reads a field of unsigned integers.
void read_numbers(ReplicaReader& reader, const Replica& replica, const Field& field,
                  const Selection& selection, std::vector<uint64_t>& to) {
  to.assign(selection.elements(), 0);
  const Target target{field.offset, field.bytes, 0, sizeof(uint64_t)};
  reader.read(replica, selection, {&target, 1}, reinterpret_cast<std::byte*>(to.data()));
}

}  // namespace

// Asks which buckets some of the missing rows went to, and looks through the row numbers of those.
bool RowFinder::search(ReplicaReader& reader, const Replica& replica, double most) {
  const std::vector<uint64_t>& ends = replica.manifest.bucket_ends;
  const auto start_of = [&](uint64_t bucket) { return bucket > 0 ? ends[bucket - 1] : 0; };
  if (ends.empty() || ends.back() != replica.manifest.dataset.shape[0])
    throw Damaged("its buckets do not add up");
  const WantedRows wanted(rows_);
  positions_.assign(rows_.size(), kUnknown);
  std::vector<uint64_t> missing = rows_;
  std::vector<uint64_t> numbers;
  std::set<uint64_t> searched;
  while (!missing.empty()) {
    std::vector<uint64_t> probes;
    for (size_t i = 0; i < missing.size(); i += ceil_div(missing.size(), kProbes))
      probes.push_back(missing[i]);
    read_numbers(reader, replica, replica.fields.back(), Selection::points(1, probes), numbers);
    const std::set<uint64_t> buckets(numbers.begin(), numbers.end());
    if (*buckets.rbegin() >= ends.size()) throw Damaged("a row's bucket is unknown");
    // If most probes fell apart, the other rows will be in the buckets between.
    if (buckets.size() > kProbes / 2 && ends[*buckets.rbegin()] - start_of(*buckets.begin()) > most)
      return false;
    for (const uint64_t bucket : buckets) {
      if (!searched.insert(bucket).second) throw Damaged("a row is not in its bucket");
      most -= ends[bucket] - start_of(bucket);
      if (most < 0) return false;
      for (uint64_t first = start_of(bucket); first < ends[bucket]; first += kRowsAtOnce) {
        const Selection range(Slab(1, Range::dense(first, std::min(kRowsAtOnce, ends[bucket] - first))));
        read_numbers(reader, replica, replica.fields[replica.fields.size() - 2], range, numbers);
        for (size_t i = 0; i < numbers.size(); ++i) {
          if (const auto index = wanted.index_of(numbers[i])) positions_[*index] = first + i;
        }
      }
    }
    missing.clear();
    for (size_t i = 0; i < rows_.size(); ++i) {
      if (positions_[i] == kUnknown)
        positions_[i] = positions_[wanted.index_of(rows_[i]).value_or(i)];  // a repeat
      if (positions_[i] == kUnknown) missing.push_back(rows_[i]);
    }
  }
  return true;
}

const std::vector<uint64_t>* RowFinder::find(ReplicaReader& reader, const Replica& replica,
                                             std::vector<uint64_t> rows, double most) {
  if (replica.manifest.id != replica_ || rows != rows_ || (!found_ && most > 2 * most_)) {
    replica_ = replica.manifest.id;
    rows_ = std::move(rows);
    most_ = most;
    found_ = false;  // should the search throw
    found_ = search(reader, replica, most);
  }
  return found_ ? &positions_ : nullptr;
}

void RowFinder::trim() {
  if (rows_.size() > kKeptRows) *this = {};
}

std::vector<uint64_t> whole_rows(const Selection& selection, const Dims& shape) {
  std::vector<uint64_t> rows;
  const uint64_t row_elements = product(shape) / shape[0];
  if (selection.kind() == Selection::Kind::kSlab || selection.elements() / row_elements > kMaxRows) return {};
  if (selection.kind() == Selection::Kind::kPoints) {
    for (size_t i = 0; row_elements == 1 && i < selection.pieces(); ++i)
      rows.push_back(selection.point(i)[0]);
    return rows;
  }
  for (size_t i = 0; i < selection.pieces(); ++i) {
    const Slab slab = selection.piece(i).slab;
    for (size_t a = 1; a < shape.size(); ++a) {
      if (slab[a].length != shape[a]) return {};
    }
    for (uint64_t row = 0; row < slab[0].length; ++row) rows.push_back(slab[0].start + row);
  }
  return rows;
}

}  // namespace sds
