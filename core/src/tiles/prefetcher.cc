#include "core/src/tiles/prefetcher.h"

#include <condition_variable>
#include <deque>
#include <thread>
#include <utility>

#include "core/src/os/lock.h"
#include "core/src/os/threads.h"

namespace sds {

// Its methods are entered with the lock, and give it up for all real work.
class Prefetcher::Queue : public std::enable_shared_from_this<Queue> {
 public:
  using Guard = std::unique_lock<std::mutex>;

  struct Job {
    enum class State { kNew, kRequesting, kRequested, kDecoding, kDone } state = State::kNew;
    TileCache::Key key;
    uint64_t bytes;
    std::shared_ptr<TileStore> store;  // until it is done, as that holds a descriptor
    StoredTile stored;
    TileCache::Data data;
  };
  using State = Job::State;
  using Jobs = std::deque<std::shared_ptr<Job>>;

  const uint64_t fork_depth = sds::fork_depth();

  void add(Guard& guard, Jobs& added, uint64_t most_bytes, size_t most_threads) {
    for (const auto& job : added) {
      if (find(job->key) != jobs_.end()) continue;
      bytes_ += job->bytes;
      jobs_.push_back(job);
    }
    for (; bytes_ > most_bytes; jobs_.pop_front()) {
      bytes_ -= jobs_.front()->bytes;
      added.push_back(jobs_.front());  // the caller lets it go after the lock
    }
    const bool start = threads_ == 0 || (std::exchange(behind_, false) && threads_ < most_threads);
    threads_ += start ? 1 : 0;
    guard.unlock();
    has_work_.notify_all();
    if (!start) return;
    try {
      const SignalsBlocked blocked;
      std::thread([self = shared_from_this()] { self->work_until_idle(); }).detach();
    } catch (const std::exception&) {
      const Lock lock;
      --threads_;
    }
  }

  std::shared_ptr<Job> take(Guard& guard, const TileCache::Key& key) {
    const auto found = find(key);
    if (found == jobs_.end()) return nullptr;
    std::shared_ptr<Job> job = std::move(*found);
    jobs_.erase(found);
    bytes_ -= job->bytes;
    behind_ = behind_ || job->state != State::kDone;
    if (job->state != State::kDecoding) return job;
    for (Workspace workspace; job->state != State::kDone;) {
      if (!decode_next(guard, workspace)) has_result_.wait(guard);
    }
    return job;
  }

 private:
  static constexpr std::chrono::milliseconds kIdleTime{50};

  Jobs::iterator find(const TileCache::Key& key) {
    return std::find_if(jobs_.begin(), jobs_.end(), [&](auto& job) { return job->key == key; });
  }

  std::shared_ptr<Job> first_in(State state) const {
    const auto found =
        std::find_if(jobs_.begin(), jobs_.end(), [&](auto& job) { return job->state == state; });
    return found != jobs_.end() ? *found : nullptr;
  }

  // Asks storage for all new tiles of one store at once.
  bool request_new(Guard& guard) {
    const std::shared_ptr<Job> first = first_in(State::kNew);
    if (!first) return false;
    std::shared_ptr<TileStore> store = first->store;
    std::vector<std::shared_ptr<Job>> batch;
    std::copy_if(jobs_.begin(), jobs_.end(), std::back_inserter(batch),
                 [&](auto& job) { return job->state == State::kNew && job->store == store; });
    for (const auto& job : batch) job->state = State::kRequesting;
    guard.unlock();
    std::vector<StoredTile> found;
    try {
      std::vector<uint64_t> tiles(batch.size());
      std::transform(batch.begin(), batch.end(), tiles.begin(), [](auto& job) { return job->key.tile; });
      store->locate(tiles, found);
      for (size_t i = 0; i < batch.size(); ++i) {
        const StoredTile& tile = batch[i]->stored = found[i];
        if (tile.length > 0) store->open(tile.file, false)->file.start_reading(tile.offset, tile.length);
        if (tile.length == 0) batch[i]->store.reset();
      }
    } catch (const std::exception&) {
      for (const auto& job : batch) job->store.reset();
    }
    guard.lock();
    for (const auto& job : batch) job->state = job->store ? State::kRequested : State::kDone;
    guard.unlock();
    has_work_.notify_all();
    batch.clear();
    store.reset();
    guard.lock();
    return true;
  }

  bool decode_next(Guard& guard, Workspace& workspace) {
    const std::shared_ptr<Job> job = first_in(State::kRequested);
    if (!job) return false;
    job->state = State::kDecoding;
    guard.unlock();
    try {
      const StoredTile& tile = job->stored;
      std::byte* stored = workspace.stored.reserve(tile.length);
      job->store->open(tile.file, false)->file.read(tile.offset, stored, tile.length);
      const auto decoded = std::make_shared_for_overwrite<std::byte[]>(tile.bytes);
      job->store->decode(tile, stored, decoded.get(), workspace.decoder);
      job->data = decoded;
    } catch (const std::exception&) {
    }
    job->store.reset();
    guard.lock();
    job->state = State::kDone;
    has_result_.notify_all();
    return true;
  }

  void work_until_idle() noexcept {
    Workspace workspace;
    Guard guard(shared_state_mutex());
    const auto is_work_waiting = [&] { return first_in(State::kNew) || first_in(State::kRequested); };
    try {
      while (request_new(guard) || decode_next(guard, workspace) ||
             has_work_.wait_for(guard, kIdleTime, is_work_waiting)) {
      }
    } catch (const std::bad_alloc&) {  // thrown with the lock, before any job was begun
    }
    --threads_;
  }

  Jobs jobs_;
  uint64_t bytes_ = 0;
  size_t threads_ = 0;
  bool behind_ = false;  // a read came before its tile was ready
  std::condition_variable has_work_;
  std::condition_variable has_result_;
};

void Prefetcher::add(const std::shared_ptr<TileStore>& store, std::span<const uint64_t> tiles,
                     uint64_t most_bytes) {
  const size_t threads = useful_threads(SIZE_MAX);
  if (threads < 2) return;
  Queue::Jobs added;
  for (const uint64_t tile : tiles)
    added.push_back(std::make_shared<Queue::Job>(
        Queue::Job{.key = {store->id, tile}, .bytes = store->tiling.bytes_of(tile), .store = store}));
  const size_t most_threads = has_idle_core() ? threads - 1 : 1;
  Queue::Guard guard(shared_state_mutex());
  if (queue_ && queue_->fork_depth != fork_depth())
    new std::shared_ptr(std::move(queue_));  // its waiters never leave
  if (!queue_) queue_ = std::make_shared<Queue>();
  used_ = true;
  std::shared_ptr(queue_)->add(guard, added, most_bytes, most_threads);
}

TileCache::Data Prefetcher::take(const TileCache::Key& key) {
  if (!used_) return nullptr;
  std::shared_ptr<Queue::Job> job;  // it is let go after the lock
  Queue::Guard guard(shared_state_mutex());
  if (queue_->fork_depth == fork_depth()) job = queue_->take(guard, key);
  return job && job->state == Queue::State::kDone ? job->data : nullptr;
}

}  // namespace sds
