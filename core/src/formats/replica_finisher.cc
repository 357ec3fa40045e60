#include "core/src/formats/replica_finisher.h"

#include <numeric>

#include "core/src/formats/replica.h"
#include "core/src/formats/seal.h"
#include "core/src/formats/subfile_writer.h"

namespace sds {
namespace {

constexpr uint64_t kRecordsPerRead = 1 << 12;
constexpr uint64_t kRecordsPerWindow = 1 << 15;

// Some records of one rank.
struct Slice {
  uint64_t rank;
  uint64_t first;
  uint64_t count;
};

// The ranks wrote their records in any order. The index is written in order, a window at a time.
class IndexMerger {
 public:
  explicit IndexMerger(const Replica& replica)
      : replica_(replica),
        tiles_(replica.tiles_per_field * replica.fields.size()),
        slices_by_window_(ceil_div(tiles_, kRecordsPerWindow)) {}

  // With the numbers that its subfiles get.
  void add_rank(uint64_t rank, std::span<const uint64_t> numbers) {
    numbers_by_rank_.resize(rank + 1);
    numbers_by_rank_[rank] = numbers;
    const uint64_t count = file_of(rank).size_at_open() / sizeof(IndexRecord);
    for (uint64_t first = 0; first < count; first += kRecordsPerRead) {
      const Slice slice{rank, first, std::min(kRecordsPerRead, count - first)};
      for (const IndexRecord& record : read(slice)) {
        if (record.tile >= tiles_ || record.subfile >= numbers.size()) throw Damaged("a record is damaged");
        std::vector<Slice>& slices = slices_by_window_[record.tile / kRecordsPerWindow];
        if (slices.empty() || slices.back().rank != rank || slices.back().first != first)
          slices.push_back(slice);
      }
    }
  }

  void write(const File& index) {
    std::vector<IndexRecord> window;
    for (uint64_t first = 0; first < tiles_; first += window.size()) {
      window.assign(std::min(kRecordsPerWindow, tiles_ - first), {.tile = UINT64_MAX});
      for (const Slice& slice : slices_by_window_[first / kRecordsPerWindow]) {
        for (IndexRecord record : read(slice)) {
          if (record.tile - first >= window.size()) continue;
          record.subfile = numbers_by_rank_[slice.rank][record.subfile];
          record.record_checksum = record.expected_checksum(replica_.manifest.id);
          window[record.tile - first] = record;
        }
      }
      if (std::ranges::count(window, UINT64_MAX, &IndexRecord::tile) > 0)
        throw Damaged("a tile was not written");
      index.write(first * sizeof(IndexRecord), std::as_bytes(std::span(window)).data(),
                  window.size() * sizeof(IndexRecord));
    }
  }

 private:
  const File& file_of(uint64_t rank) {
    if (!file_ || rank != open_rank_) file_ = File::open(records_path(replica_.folder, open_rank_ = rank));
    return *file_;
  }

  std::vector<IndexRecord> read(const Slice& slice) {
    std::vector<IndexRecord> records(slice.count);
    const std::span bytes = std::as_writable_bytes(std::span(records));
    file_of(slice.rank).read(slice.first * sizeof(IndexRecord), bytes.data(), bytes.size());
    return records;
  }

  const Replica& replica_;
  uint64_t tiles_;
  std::vector<std::vector<Slice>> slices_by_window_;
  std::vector<std::span<const uint64_t>> numbers_by_rank_;
  std::optional<File> file_;
  uint64_t open_rank_ = 0;
};

void merge_index(const Replica& replica, std::span<const uint64_t> subfiles_by_rank,
                 std::span<const uint64_t> numbers) {
  IndexMerger merger(replica);
  for (uint64_t rank = 0; rank < subfiles_by_rank.size(); ++rank) {
    if (subfiles_by_rank[rank] > 0) merger.add_rank(rank, numbers.first(subfiles_by_rank[rank]));
    numbers = numbers.subspan(subfiles_by_rank[rank]);
  }
  const File index = File::create(replica.folder + "/" + kIndexName);
  merger.write(index);
  index.sync();
}

}  // namespace

void finish_replica(const std::string& folder, std::string_view encoded_manifest,
                    std::span<const uint64_t> subfiles_by_rank, std::span<const uint64_t> numbers) {
  std::vector<uint64_t> in_order(std::reduce(subfiles_by_rank.begin(), subfiles_by_rank.end()));
  std::iota(in_order.begin(), in_order.end(), 0);
  if (numbers.empty()) numbers = in_order;
  if (numbers.size() != in_order.size()) throw std::invalid_argument("the numbers do not fit the subfiles");
  merge_index(Replica(folder, decode_manifest(encoded_manifest)), subfiles_by_rank, numbers);
  for (uint64_t rank = 0, done = 0; rank < subfiles_by_rank.size(); ++rank) {
    if (subfiles_by_rank[rank] > 0) remove_file(records_path(folder, rank));
    for (uint64_t subfile = 0; subfile < subfiles_by_rank[rank]; ++subfile)
      rename_file(unnumbered_path(folder, rank, subfile), folder + "/" + subfile_name(numbers[done++]));
  }
  const std::string sealed = seal(Format::kManifest, encoded_manifest);
  const File manifest = File::create(folder + "/" + kManifestName);
  manifest.write(0, reinterpret_cast<const std::byte*>(sealed.data()), sealed.size());
  manifest.sync();
}

}  // namespace sds
