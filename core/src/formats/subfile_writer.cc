#include "core/src/formats/subfile_writer.h"

#include <cstring>
#include <utility>

namespace sds {

// Shorter runs are left in the page cache, where their neighbours may join them.
constexpr uint64_t kWritebackBytes = 64 << 10;
constexpr uint64_t kSyncBytes = 32 << 20;

std::string records_path(const std::string& folder, uint64_t rank) {
  return folder + "/records." + std::to_string(rank);
}

std::string unnumbered_path(const std::string& folder, uint64_t rank, uint64_t subfile) {
  return folder + "/" + subfile_name(rank) + "." + std::to_string(subfile);
}

SubfileWriter::SubfileWriter(std::string folder, uint32_t rank, uint64_t subfile_bytes)
    : folder_(std::move(folder)), rank_(rank), most_bytes_(subfile_bytes) {}

void SubfileWriter::submit() {
  if (writing_.valid()) writing_.get();
  std::swap(batches_[0], batches_[1]);
  writing_ = std::async(std::launch::async, [this] { store(batches_[1]); });
}

void SubfileWriter::begin_subfile(const std::optional<Stretch>& stretch) {
  if (!records_) records_ = File::create(records_path(folder_, rank_));
  subfile_ = File::create(unnumbered_path(folder_, rank_, subfile_bytes_.size()));
  subfile_bytes_.push_back(stretch ? stretch->bytes : 0);
  if (!stretch) return;
  stretch_first_ = stretch->first;
  subfile_->reserve(stretch->bytes);  // or the disk would hold the pieces in the order of their writing
}

// Storage with a cache of its own would otherwise empty it only at the end, while all else waits.
void SubfileWriter::sync_meanwhile() {
  using namespace std::chrono_literals;
  if (unsynced_bytes_ < kSyncBytes ||
      (syncing_.valid() && syncing_.wait_for(0s) != std::future_status::ready))
    return;
  if (syncing_.valid()) syncing_.get();
  unsynced_bytes_ = 0;
  syncing_ = std::async(
      std::launch::async,
      [path = unnumbered_path(folder_, rank_, subfile_bytes_.size() - 1)] { File::open(path).sync(); });
}

void SubfileWriter::store(Batch& batch) {
  if (!subfile_ ||
      (batch.stretch ? batch.stretch->first != stretch_first_ : subfile_bytes_.back() >= most_bytes_))
    begin_subfile(batch.stretch);
  std::vector<IndexRecord> records;
  uint64_t joined = 0;
  for (Piece& piece : batch.pieces) {
    if (piece.slot != joined) std::memmove(batch.data + joined, batch.data + piece.slot, piece.bytes);
    piece.slot = std::exchange(joined, joined + piece.bytes);
    if (!batch.stretch)
      piece.place = std::exchange(subfile_bytes_.back(), subfile_bytes_.back() + piece.bytes);
    if (!piece.ends_tile) continue;
    records.push_back(piece.record);
    records.back().subfile = subfile_bytes_.size() - 1;
    if (piece.bytes > 0) records.back().offset = piece.place + piece.bytes - piece.record.length;
  }
  for (auto piece = batch.pieces.begin(); piece != batch.pieces.end();) {
    const Piece& first = *piece;
    uint64_t bytes = 0;
    for (; piece != batch.pieces.end() && piece->place == first.place + bytes; ++piece) bytes += piece->bytes;
    subfile_->write(first.place, batch.data + first.slot, bytes);
    if (bytes >= kWritebackBytes) {
      subfile_->start_writing_back(first.place, bytes);
      unsynced_bytes_ += bytes;
    }
  }
  sync_meanwhile();
  records_->write(records_written_ * sizeof(IndexRecord), reinterpret_cast<const std::byte*>(records.data()),
                  records.size() * sizeof(IndexRecord));
  records_written_ += records.size();
}

void SubfileWriter::rest() {
  if (writing_.valid()) writing_.get();
  for (Batch& batch : batches_) batch = {};
}

// Only the host that wrote them can sync them, and learn that the storage did not take them.
std::vector<uint64_t> SubfileWriter::close() {
  rest();
  if (syncing_.valid()) syncing_.get();
  subfile_.reset();
  records_.reset();
  for (size_t subfile = 0; subfile < subfile_bytes_.size(); ++subfile)
    File::open(unnumbered_path(folder_, rank_, subfile)).sync();
  return subfile_bytes_;
}

}  // namespace sds
