#include "core/src/tiles/row_finder.h"

#include <bit>
#include <set>

#include "core/src/os/lock.h"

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
void read_numbers(Pipeline& pipeline, const Replica& replica, const Field& field, const Selection& selection,
                  std::vector<uint64_t>& to) {
  to.assign(selection.elements(), 0);
  const Target target{field.offset, field.bytes, 0, sizeof(uint64_t)};
  pipeline.read(replica, selection, {&target, 1}, reinterpret_cast<std::byte*>(to.data()));
}

// Asks which buckets some of the missing rows went to, and goes through the row numbers of those.
bool search(Pipeline& pipeline, const Replica& replica, const std::vector<uint64_t>& rows, double most,
            std::vector<uint64_t>& positions) {
  const std::vector<uint64_t>& ends = replica.manifest.bucket_ends;
  const auto start_of = [&](uint64_t bucket) { return bucket > 0 ? ends[bucket - 1] : 0; };
  if (ends.empty() || ends.back() != replica.manifest.dataset.shape[0])
    throw Damaged("its buckets do not add up");
  const WantedRows wanted(rows);
  positions.assign(rows.size(), kUnknown);
  std::vector<uint64_t> missing = rows;
  std::vector<uint64_t> numbers;
  std::set<uint64_t> searched;
  while (!missing.empty()) {
    std::vector<uint64_t> probes;
    for (size_t i = 0; i < missing.size(); i += ceil_div(missing.size(), kProbes))
      probes.push_back(missing[i]);
    read_numbers(pipeline, replica, replica.sort_fields().bucket, Selection::points(1, probes), numbers);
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
        read_numbers(pipeline, replica, replica.sort_fields().row_number, range, numbers);
        for (size_t i = 0; i < numbers.size(); ++i) {
          if (const auto index = wanted.index_of(numbers[i])) positions[*index] = first + i;
        }
      }
    }
    missing.clear();
    for (size_t i = 0; i < rows.size(); ++i) {
      if (positions[i] == kUnknown)
        positions[i] = positions[wanted.index_of(rows[i]).value_or(i)];  // a repeat
      if (positions[i] == kUnknown) missing.push_back(rows[i]);
    }
  }
  return true;
}

}  // namespace

RowFinder::Positions RowFinder::find(Pipeline& pipeline, const Replica& replica, std::vector<uint64_t> rows,
                                     double most) {
  std::shared_ptr<const Search> last;
  {
    const Lock lock;
    last = last_;
  }
  if (last && last->replica == replica.manifest.id && last->rows == rows &&
      (last->positions || most <= 2 * last->most))
    return last->positions;
  auto positions = std::make_shared<std::vector<uint64_t>>();
  if (!search(pipeline, replica, rows, most, *positions)) positions.reset();
  last = rows.size() <= kKeptRows
             ? std::make_shared<const Search>(Search{replica.manifest.id, std::move(rows), most, positions})
             : nullptr;
  const Lock lock;
  last_.swap(last);
  return positions;
}

uint64_t count_whole_rows(const Selection& selection, const Dims& shape) {
  const uint64_t row_elements = product(shape) / shape[0];
  const uint64_t rows = selection.elements() / row_elements;
  if (selection.kind() == Selection::Kind::kSlab || rows > kMaxRows) return 0;
  if (selection.kind() == Selection::Kind::kPoints) return row_elements == 1 ? rows : 0;
  for (size_t i = 0; row_elements > 1 && i < selection.pieces(); ++i) {
    const Slab slab = selection.piece(i).slab;
    for (size_t a = 1; a < shape.size(); ++a) {
      if (slab[a].length != shape[a]) return 0;
    }
  }
  return rows;
}

std::vector<uint64_t> rows_of(const Selection& selection) {
  std::vector<uint64_t> rows;
  for (size_t i = 0; i < selection.pieces(); ++i) {
    const Range range = selection.kind() == Selection::Kind::kPoints ? Range::dense(selection.point(i)[0], 1)
                                                                     : selection.piece(i).slab[0];
    for (uint64_t row = 0; row < range.length; ++row) rows.push_back(range.start + row);
  }
  return rows;
}

}  // namespace sds
