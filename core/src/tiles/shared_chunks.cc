#include "core/src/tiles/shared_chunks.h"

#include <linux/futex.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <climits>
#include <cmath>
#include <csignal>
#include <set>
#include <utility>

#include "core/src/os/clock.h"
#include "core/src/os/memory_limits.h"

namespace sds {
namespace {

enum BlockState : uint32_t { kAbandoned, kBeingDecoded, kAwaited, kReady };

constexpr double kLockingSeconds = 0.05;
constexpr timespec kBetweenChecksOfDecoder{0, 5'000'000};
constexpr double kTidyingSeconds = 0.5;
constexpr double kReadingSeconds = 5;  // a process that has not read for longer is no company
constexpr uint64_t kLeastSharedBytes = 2 << 20;
constexpr uint64_t kIdleBytesKeptAlone = 16 << 20;
constexpr int kDecoderBits = 14;
constexpr uint32_t kProcessMarks = 1 << 12;
constexpr double kAgainstRounding = 1.0001;

// Only for a decoder that seems to run: one that starves, is frozen or waits for storage.
double allowed_decoding_seconds(uint64_t bytes) { return 0.25 + 50e-9 * bytes; }

timespec timespec_of(double seconds) {
  return {static_cast<time_t>(seconds), static_cast<long>(1e9 * std::fmod(seconds, 1))};
}

}  // namespace

struct SharedChunks::Header {
  // For how many more bytes a guess is acted on. Each time that it proves right pays for eight.
  struct Credit {
    void earn(uint64_t chunk_bytes, uint64_t most) { bytes = std::min(bytes + 8 * chunk_bytes, most); }
    bool spend(uint64_t chunk_bytes) {
      return std::exchange(bytes, bytes - std::min(bytes, chunk_bytes)) > 0;
    }

    uint64_t bytes;
  };

  pthread_mutex_t mutex;  // for all the rest
  pid_t holders[kMostHolders];
  double last_reads[kMostHolders];
  std::atomic<uint64_t> processes;
  std::atomic<uint64_t> reading_processes;
  uint64_t released_bytes;                       // of the idle ones, about
  uint32_t decoders[size_t{1} << kDecoderBits];  // of each chunk, direct-mapped: a fingerprint and a process
  Credit for_whole_chunks;
  Credit for_growing;
  BlockArena arena;
};

// False if its holder has been stopped. If that one was killed, nobody can trust the arena again.
class SharedChunks::Locked {
 public:
  explicit Locked(SharedChunks& chunks) : mutex_(chunks.header_.mutex) {
    int status = pthread_mutex_trylock(&mutex_);
    if (status == EBUSY && !chunks.is_lock_stuck_) {
      const timespec end = timespec_of(seconds_on(CLOCK_REALTIME) + kLockingSeconds);
      status = pthread_mutex_timedlock(&mutex_, &end);
    }
    if (status == EOWNERDEAD) {
      chunks.memory_->retire();
      pthread_mutex_consistent(&mutex_);
    }
    is_held_ = status == 0 || status == EOWNERDEAD;
    chunks.is_lock_stuck_.store(!is_held_, std::memory_order_relaxed);
    is_sound_ = is_held_ && !chunks.memory_->is_retired();
  }
  Locked(const Locked&) = delete;
  ~Locked() {
    if (is_held_) pthread_mutex_unlock(&mutex_);
  }
  explicit operator bool() const { return is_sound_; }

 private:
  pthread_mutex_t& mutex_;
  bool is_held_;
  bool is_sound_;
};

SharedChunks::Entry::Entry(std::shared_ptr<SharedChunks> chunks, Block& block, bool is_to_decode)
    : chunks_(std::move(chunks)), block_(block), is_to_decode_(is_to_decode) {}

SharedChunks::Entry::~Entry() {
  if (!chunks_->memory_->is_mapped()) return;
  if (is_to_decode_) settle(kAbandoned);
  chunks_->header_.arena.unpin(block_, chunks_->holder_.value_or(0));
}

void SharedChunks::Entry::settle(uint32_t state) {
  is_to_decode_ = false;
  if (block_.state.exchange(state) == kAwaited) syscall(SYS_futex, &block_.state, FUTEX_WAKE, INT_MAX);
}

void SharedChunks::Entry::publish() { settle(kReady); }

bool SharedChunks::Entry::is_ready() const { return block_.state == kReady; }

// A decoder that was given up on keeps its pin, so whatever it writes later harms nobody.
bool SharedChunks::Entry::wait() {
  const double due = std::min(block_.due, now() + allowed_decoding_seconds(block_.bytes));
  uint32_t state = kBeingDecoded;
  block_.state.compare_exchange_strong(state, kAwaited);
  while ((state = block_.state) == kAwaited) {
    syscall(SYS_futex, &block_.state, FUTEX_WAIT, kAwaited, &kBetweenChecksOfDecoder);
    if (block_.state == kAwaited && (now() > due || !is_going_on(block_.decoding_thread)))
      block_.state.compare_exchange_strong(state, kAbandoned);
  }
  return state == kReady;
}

std::shared_ptr<SharedChunks> SharedChunks::join(std::string_view home, uint64_t most_bytes) {
  most_bytes = std::min({most_bytes, kMostArenaBytes, address_space_to_share()});
  if (most_bytes < kLeastSharedBytes) return nullptr;
  const auto prepare = [](std::byte* bytes) {
    pthread_mutexattr_t kind;
    pthread_mutexattr_init(&kind);
    pthread_mutexattr_setpshared(&kind, PTHREAD_PROCESS_SHARED);
    pthread_mutexattr_setrobust(&kind, PTHREAD_MUTEX_ROBUST);
    pthread_mutex_init(&reinterpret_cast<Header*>(bytes)->mutex, &kind);
  };
  auto memory = SharedMemory::attach({"chunks 1", home, most_bytes, prepare});
  if (!memory) return nullptr;
  auto chunks = std::make_shared<SharedChunks>(std::move(memory));
  if (!chunks->take_holder()) return nullptr;
  chunks->tidy_if_due();
  return chunks;
}

SharedChunks::SharedChunks(std::unique_ptr<SharedMemory> memory)
    : memory_(std::move(memory)),
      header_(*reinterpret_cast<Header*>(memory_->bytes().data())),
      process_(getpid()),
      expects_company_(is_forked() || local_ranks() > 1) {}

SharedChunks::~SharedChunks() {
  if (!holder_ || !memory_->is_mapped()) return;
  if (const Locked locked(*this); locked) header_.holders[*holder_] = 0;
}

bool SharedChunks::take_holder() {
  const Locked locked(*this);
  if (!locked) return false;
  clear_ended_holders();
  pid_t* const free = std::ranges::find(header_.holders, 0);
  if (free == std::end(header_.holders)) return false;
  *free = process_;
  holder_ = free - header_.holders;
  return true;
}

void SharedChunks::clear_ended_holders() {
  std::set<pid_t> processes;
  std::set<pid_t> reading;
  const double time = now();
  for (size_t holder = 0; holder < kMostHolders; ++holder) {
    pid_t& process = header_.holders[holder];
    if (process != 0 && kill(process, 0) != 0 && errno == ESRCH) {
      header_.arena.unpin_all(holder);
      process = 0;
    }
    if (process == 0) continue;
    processes.insert(process);
    if (time < header_.last_reads[holder] + kReadingSeconds) reading.insert(process);
  }
  header_.reading_processes = reading.size();
  header_.processes = processes.size();
}

bool SharedChunks::has_company() const { return expects_company_ || header_.reading_processes > 1; }

uint64_t SharedChunks::capacity() const { return memory_->bytes().size() - sizeof(Header); }

bool SharedChunks::is_crowded() const {
  const uint64_t used = header_.arena.used_bytes();
  // A process that reads alone may go on to start workers, and to hold its chunks while they run.
  return used - std::min(used, header_.arena.idle_bytes()) > ceiling_ - ceiling_ / (has_company() ? 8 : 2);
}

void SharedChunks::tidy_if_due() {
  const double time = now();
  if (time < next_tidying_) return;
  next_tidying_ = time + kTidyingSeconds;
  ceiling_ = std::min(capacity(), memory_to_share(header_.processes));
  const Locked locked(*this);
  if (!locked) return;
  header_.last_reads[holder_.value_or(0)] = time;
  clear_ended_holders();
  BlockArena& arena = header_.arena;
  uint64_t& released = header_.released_bytes;
  released = std::min(released, arena.idle_bytes());
  const bool is_short = arena.used_bytes() > released + ceiling_ + ceiling_ / 4;
  if (!is_short &&
      (has_company() || header_.processes > 1 || arena.idle_bytes() < released + kIdleBytesKeptAlone))
    return;
  arena.drop_idle(capacity(), [&](std::span<std::byte> unused) { memory_->release(unused); });
  released = arena.idle_bytes();
}

// A chunk that is decoded again shows that it should have been shared, or kept for longer.
void SharedChunks::note_decoding(const TileCache::Key& key, const Use& use) {
  const uint32_t mark =
      static_cast<uint32_t>(key.hash() >> 24 | 1) * kProcessMarks + process_ % kProcessMarks;
  const uint32_t before = std::exchange(header_.decoders[key.hash() >> (64 - kDecoderBits)], mark);
  if (before / kProcessMarks != mark / kProcessMarks) return;
  if (before != mark && use.is_whole()) header_.for_whole_chunks.earn(use.bytes, ceiling_);
  header_.for_growing.earn(use.bytes, ceiling_);
}

// The rest of a chunk is likely to be another's share. Whole chunks are mostly a process's own, and copying
// them would only slow it down, so those are shared only while the processes are seen to take the same ones.
Block* SharedChunks::add(const TileCache::Key& key, const Use& use) {
  using enum BlockArena::Keeping;
  note_decoding(key, use);
  const bool is_for_others = has_company() && (!use.is_whole() || header_.for_whole_chunks.spend(use.bytes));
  if (!is_for_others && (!use.is_kept || is_crowded())) return nullptr;
  const auto keeping = !has_company() ? kNone : header_.for_growing.spend(use.bytes) ? kAll : kThoseNotUsedUp;
  Block* const block = header_.arena.add(key, use.bytes, ceiling_, keeping);
  if (block == nullptr) return nullptr;
  block->state = kBeingDecoded;
  block->decoding_thread = syscall(SYS_gettid);
  block->due = now() + allowed_decoding_seconds(use.bytes);
  return block;
}

std::shared_ptr<SharedChunks::Entry> SharedChunks::pinned(Block* block, const Use& use, bool is_new) {
  const size_t holder = holder_.value_or(0);
  if (block == nullptr || block->bytes < sizeof(Block) + use.bytes || !header_.arena.pin(*block, holder))
    return nullptr;
  if (use.is_whole() && !is_new) header_.for_whole_chunks.earn(use.bytes, ceiling_);
  // A whole chunk is used up once each process has had it.
  const double share =
      use.is_whole() ? 1.0 / std::max<uint64_t>(2, header_.reading_processes) : use.taken_share;
  block->taken_share += kAgainstRounding * share;
  return std::make_shared<Entry>(shared_from_this(), *block, is_new);
}

bool SharedChunks::contains(const TileCache::Key& key) {
  const Locked locked(*this);
  return locked && header_.arena.find(key) != nullptr;
}

TileCache::Data SharedChunks::find(const TileCache::Key& key, const Use& use) {
  if (header_.arena.used_bytes() == 0) return nullptr;
  const Locked locked(*this);
  Block* const block = locked ? header_.arena.find(key) : nullptr;
  const auto entry = block != nullptr && block->state == kReady ? pinned(block, use, false) : nullptr;
  return entry ? Entry::data_of(entry) : nullptr;
}

std::shared_ptr<SharedChunks::Entry> SharedChunks::pin_or_add(const TileCache::Key& key, const Use& use) {
  const Locked locked(*this);
  if (!locked) return nullptr;
  if (Block* block = header_.arena.find(key)) {
    // With no pin, its decoder has been killed.
    if (block->state == kReady || (block->state != kAbandoned && block->pins > 0))
      return pinned(block, use, false);
    header_.arena.unlist(*block);
  }
  return pinned(add(key, use), use, true);
}

std::shared_ptr<SharedChunks::Entry> SharedChunks::claim(const TileCache::Key& key, const Use& use) {
  std::shared_ptr<Entry> entry = pin_or_add(key, use);
  if (entry && entry->place() != nullptr)
    memory_->prepare_up_to(entry->place() + use.bytes, memory_->bytes().data() + sizeof(Header) + ceiling_);
  return entry;
}

}  // namespace sds
