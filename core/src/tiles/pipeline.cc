#include "core/src/tiles/pipeline.h"

#include <numeric>

#include "core/src/os/lock.h"
#include "core/src/tiles/guarded_fetch.h"

namespace sds {

constexpr size_t kMaxSpareReaders = 8;

std::unique_ptr<TileReader> Pipeline::take_reader() {
  if (const Lock lock; !spare_readers_.empty()) {
    std::unique_ptr<TileReader> reader = std::move(spare_readers_.back());
    spare_readers_.pop_back();
    return reader;
  }
  return std::make_unique<TileReader>(cache_, sharing_, prefetcher_);
}

void Pipeline::keep_reader(std::unique_ptr<TileReader> reader) {
  const Lock lock;
  if (spare_readers_.size() < kMaxSpareReaders) spare_readers_.push_back(std::move(reader));
}

void Pipeline::read(TileStore& store, const Selection& selection, std::span<const Target> targets,
                    std::byte* to, const TileReader::Fetching& fetching) {
  std::unique_ptr<TileReader> reader = take_reader();  // one that throws is not used again
  if (const uint64_t loaded = reader->read(store, selection, targets, to, fetching)) tiles_loaded_ += loaded;
  keep_reader(std::move(reader));
}

void Pipeline::read(const Replica& replica, const Selection& selection, std::span<const Target> targets,
                    std::byte* to) {
  ReplicaStore store(replica, *files_);
  TileReader::Fetching fetching;
  if (home_ != nullptr && !home_->is_local()) {
    fetching = [&](std::span<const uint64_t> tiles, TileFetcher::Receiver& receiver) {
      fetch_guarded(*home_, replica.shared_from_this(), files_, tiles, receiver);
    };
  }
  try {
    read(store, selection, targets, to, fetching);
  } catch (const std::exception&) {
    close_files();  // the fault may lie with a descriptor and not with the file
    throw;
  }
}

void Pipeline::close_files() {
  if (home_ == nullptr) return files_->close_all();
  if (!files_->empty()) home_->run([files = files_] { files->close_all(); });
}

void Pipeline::verify(const Replica& replica) {
  ReplicaStore store(replica, *files_);
  TileFetcher fetcher;
  TileFetcher::Receiver discard;
  std::vector<uint64_t> tiles;
  for (uint64_t done = 0, count = replica.tiles_per_field * replica.fields.size(); done < count;
       done += tiles.size()) {
    tiles.resize(std::min<uint64_t>(4096, count - done));
    std::iota(tiles.begin(), tiles.end(), done);
    fetcher.fetch(store, tiles, discard);
  }
}

void Pipeline::warm_up(const Replica& replica) {
  files_->get(replica, kIndexFile);
  files_->get(replica, 0);
  std::unique_ptr<TileReader> reader = take_reader();
  reader->warm_up();
  keep_reader(std::move(reader));
}

}  // namespace sds
