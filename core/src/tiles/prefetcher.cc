#include "core/src/tiles/prefetcher.h"

#include <condition_variable>
#include <deque>
#include <thread>
#include <utility>

#include "core/src/os/clock.h"
#include "core/src/os/lock.h"
#include "core/src/os/threads.h"

namespace sds {
namespace {

// A read that takes longer has waited for storage.
double seconds_from_memory(uint64_t bytes) { return 200e-6 + 1e-9 * bytes; }

struct Job {
  enum class State { kRequested, kLoading, kLoaded, kDecoding, kDone } state = State::kRequested;
  TileCache::Key key;
  StoredTile tile;
  std::shared_ptr<const TileStore> store;  // these two from the loading to the decoding
  std::unique_ptr<std::byte[]> stored;
  TileCache::Data data;
  uint64_t number = 0;  // in the order of the requests
  std::shared_ptr<SharedChunks> shared;
  double taken_share;

  bool is_for_threads;  // otherwise there is no core to spare, and only a read that would wait takes it on

  void load(const TileStore& from) {
    stored = std::make_unique_for_overwrite<std::byte[]>(tile.length);
    from.open(tile.file, false)->storage.read(tile.offset, stored.get(), tile.length);
  }

  void decode(const TileStore& from, Decoder& decoder) {
    if (shared && shared->contains(key)) return;
    const auto entry = shared ? shared->claim(key, {tile.bytes, taken_share}) : nullptr;
    if (entry && entry->place() == nullptr) return;
    const auto own = entry ? nullptr : std::make_shared_for_overwrite<std::byte[]>(tile.bytes);
    if (!stored) load(from);
    from.decode(tile, stored.get(), entry ? entry->place() : own.get(), decoder);
    if (entry) entry->publish();
    data = entry ? SharedChunks::Entry::data_of(entry) : own;
  }
};
using State = Job::State;
using Jobs = std::deque<std::shared_ptr<Job>>;
using Guard = std::unique_lock<std::mutex>;

}  // namespace

// Its methods are entered with the lock, and give it up for all real work.
class Prefetcher::Queue : public std::enable_shared_from_this<Queue> {
 public:
  const uint64_t fork_depth = sds::fork_depth();

  void add(Jobs& added, uint64_t most_bytes) {
    for (const auto& job : added) {
      if (find(job->key) != jobs_.end()) continue;
      bytes_ += job->tile.bytes;
      job->number = ++jobs_added_;
      jobs_.push_back(job);
    }
    for (; bytes_ > most_bytes; jobs_.pop_front()) {
      bytes_ -= jobs_.front()->tile.bytes;
      added.push_back(jobs_.front());  // the caller lets it go after the lock
    }
  }

  // Tiles that were requested just now are still on their way, so they wait while enough others are at hand.
  // Those that the reads have passed by do not count.
  bool should_load(uint64_t store) const {
    size_t requested = 0;
    size_t at_hand = 0;
    for (const auto& job : jobs_) {
      if (job->key.store != store || !job->is_for_threads || job->number < last_taken_) continue;
      ++(job->state == State::kRequested ? requested : at_hand);
    }
    return 2 * at_hand < requested;
  }

  // False if there is no other tile to load, or none that is likely to be ready.
  bool load_next(Guard& guard, const std::shared_ptr<const TileStore>& store) {
    const auto found = std::find_if(jobs_.begin(), jobs_.end(), [&](auto& job) {
      return job->state == State::kRequested && job->key.store == store->id && job->is_for_threads;
    });
    if (found == jobs_.end()) return false;
    const std::shared_ptr<Job> job = *found;
    job->state = State::kLoading;
    guard.unlock();
    const double began = now();
    job->load(*store);
    const bool was_ready = now() - began < seconds_from_memory(job->tile.length);
    job->store = store;
    guard.lock();
    job->state = State::kLoaded;
    wake_thread(guard);
    return was_ready;
  }

  bool decode_requested(Guard& guard, const TileStore& store, Decoder& decoder) {
    const auto found = std::find_if(jobs_.begin(), jobs_.end(), [&](auto& job) {
      return job->state == State::kRequested && job->key.store == store.id && job->number > last_taken_;
    });
    if (found == jobs_.end()) return false;
    decode(guard, std::shared_ptr(*found), store, decoder);
    return true;
  }

  std::shared_ptr<Job> take(Guard& guard, const TileCache::Key& key) {
    const auto found = find(key);
    if (found == jobs_.end()) return nullptr;
    std::shared_ptr<Job> job = std::move(*found);
    jobs_.erase(found);
    bytes_ -= job->tile.bytes;
    last_taken_ = job->number;
    behind_ = behind_ || job->state == State::kLoaded || job->state == State::kDecoding;
    for (Decoder decoder; job->state == State::kDecoding;) {
      if (!decode_next(guard, decoder)) has_result_.wait(guard);
    }
    return job;
  }

 private:
  static constexpr std::chrono::milliseconds kIdleTime{50};

  Jobs::iterator find(const TileCache::Key& key) {
    return std::find_if(jobs_.begin(), jobs_.end(), [&](auto& job) { return job->key == key; });
  }

  std::shared_ptr<Job> first_loaded() const {
    const auto found =
        std::find_if(jobs_.begin(), jobs_.end(), [&](auto& job) { return job->state == State::kLoaded; });
    return found != jobs_.end() ? *found : nullptr;
  }

  void wake_thread(Guard& guard) {
    const bool wanted = threads_ == 0 || std::exchange(behind_, false);
    const size_t running = threads_;
    threads_ += wanted ? 1 : 0;
    guard.unlock();
    has_work_.notify_one();
    bool started = false;
    try {
      if (wanted && (running == 0 || (running + 1 < useful_threads(SIZE_MAX) && has_idle_core()))) {
        const SignalsBlocked blocked;
        std::thread([self = shared_from_this()] { self->work_until_idle(); }).detach();
        started = true;
      }
    } catch (const std::exception&) {  // the reads decode for themselves
    }
    guard.lock();
    threads_ -= wanted && !started ? 1 : 0;
  }

  bool decode_next(Guard& guard, Decoder& decoder) noexcept {
    const std::shared_ptr<Job> job = first_loaded();
    if (job) decode(guard, job, *job->store, decoder);
    return job != nullptr;
  }

  void decode(Guard& guard, const std::shared_ptr<Job>& job, const TileStore& store,
              Decoder& decoder) noexcept {
    job->state = State::kDecoding;
    guard.unlock();
    try {
      job->decode(store, decoder);
    } catch (const std::exception&) {
    }
    job->store.reset();
    job->stored.reset();
    guard.lock();
    job->state = State::kDone;
    has_result_.notify_all();
  }

  void work_until_idle() noexcept {
    Decoder decoder;
    Guard guard(shared_state_mutex());
    while (decode_next(guard, decoder) ||
           has_work_.wait_for(guard, kIdleTime, [&] { return first_loaded() != nullptr; })) {
    }
    --threads_;
  }

  Jobs jobs_;
  uint64_t bytes_ = 0;
  uint64_t jobs_added_ = 0;
  uint64_t last_taken_ = 0;
  size_t threads_ = 0;
  bool behind_ = false;  // a read came before its tile was decoded
  std::condition_variable has_work_;
  std::condition_variable has_result_;
};

void Prefetcher::request(TileStore& store, std::span<const uint64_t> tiles, uint64_t most_bytes,
                         const std::shared_ptr<SharedChunks>& shared, double taken_share) {
  const bool has_spare_core = useful_threads(2) == 2;
  std::vector<StoredTile> found;
  store.locate(tiles, found);
  Jobs added;
  for (const StoredTile& tile : found) {
    if (tile.length == 0) continue;
    store.open(tile.file, false)->storage.start_reading(tile.offset, tile.length);
    if (!has_spare_core && !(shared && shared->has_company())) continue;
    added.push_back(std::make_shared<Job>(Job{.key = {store.id, tile.number},
                                              .tile = tile,
                                              .shared = shared,
                                              .taken_share = taken_share,
                                              .is_for_threads = has_spare_core}));
  }
  if (added.empty()) return;
  const Lock lock;
  if (queue_ && queue_->fork_depth != fork_depth())
    new std::shared_ptr(std::move(queue_));  // its waiters never leave
  if (!queue_) queue_ = std::make_shared<Queue>();
  used_ = true;
  queue_->add(added, most_bytes);
}

void Prefetcher::load(const std::shared_ptr<const TileStore>& store) {
  if (!used_) return;
  Guard guard(shared_state_mutex());
  if (queue_->fork_depth != fork_depth() || !queue_->should_load(store->id)) return;
  while (queue_->load_next(guard, store)) {
  }
}

bool Prefetcher::decode_one(const TileStore& store, Decoder& decoder) {
  if (!used_) return false;
  Guard guard(shared_state_mutex());
  return queue_->fork_depth == fork_depth() && queue_->decode_requested(guard, store, decoder);
}

TileCache::Data Prefetcher::take(const TileCache::Key& key) {
  if (!used_) return nullptr;
  std::shared_ptr<Job> job;  // it is let go after the lock
  Guard guard(shared_state_mutex());
  if (queue_->fork_depth == fork_depth()) job = queue_->take(guard, key);
  return job && job->state == State::kDone ? job->data : nullptr;
}

}  // namespace sds
