#pragma once

#include <optional>

#include "core/src/os/shared_memory.h"
#include "core/src/tiles/block_arena.h"

namespace sds {

// The decoded chunks that the processes of a job share on one host, as one of them sees them. A key stands
// for one version of a source. No call waits long for another process, whatever has become of it: the caller
// then decodes by itself. Thread-safe, but of no use to the child of a fork.
class SharedChunks : public std::enable_shared_from_this<SharedChunks> {
 public:
  // A chunk that one thread of one process decodes for all. It stays in place while this lives.
  class Entry {
   public:
    Entry(std::shared_ptr<SharedChunks> chunks, Block& block, bool is_to_decode);
    Entry(const Entry&) = delete;
    ~Entry();

    // Where the caller has to decode it. Null if that is another's task.
    std::byte* place() const { return is_to_decode_ ? block_.data() : nullptr; }
    void publish();
    bool is_ready() const;
    // False if its decoder has failed, was killed or stopped, or is overdue.
    bool wait();
    // Of one that is ready.
    static TileCache::Data data_of(const std::shared_ptr<Entry>& entry) {
      return {entry, entry->block_.data()};
    }

   private:
    void settle(uint32_t state);

    const std::shared_ptr<SharedChunks> chunks_;
    Block& block_;
    bool is_to_decode_;
  };

  // How a read uses a chunk.
  struct Use {
    uint64_t bytes;
    double taken_share;
    bool is_kept = false;  // by the tile cache

    bool is_whole() const { return taken_share == 1; }
  };

  // Null if there is no shared memory to be had.
  static std::shared_ptr<SharedChunks> join(std::string_view home, uint64_t most_bytes);
  explicit SharedChunks(std::unique_ptr<SharedMemory> memory);
  ~SharedChunks();

  bool is_usable() const { return memory_->is_mapped() && !memory_->is_retired(); }
  uint64_t ceiling() const { return ceiling_; }
  // Whether other processes have read lately, or are likely to.
  bool has_company() const;
  // Whether it is ready, or has been claimed.
  bool contains(const TileCache::Key& key);
  // Null unless it is ready.
  TileCache::Data find(const TileCache::Key& key, const Use& use);
  // The chunk's entry, which is a new one if the chunk is worth sharing. Otherwise null.
  std::shared_ptr<Entry> claim(const TileCache::Key& key, const Use& use);
  // Whether tile caches hold on to so much of it that little is left for chunks on their way.
  bool is_crowded() const;
  // Twice a second, takes out what ended processes held, and gives back memory that is short or of no use.
  void tidy_if_due();

 private:
  struct Header;
  class Locked;

  bool take_holder();
  void clear_ended_holders();
  uint64_t capacity() const;
  void note_decoding(const TileCache::Key& key, const Use& use);
  Block* add(const TileCache::Key& key, const Use& use);
  std::shared_ptr<Entry> pin_or_add(const TileCache::Key& key, const Use& use);
  std::shared_ptr<Entry> pinned(Block* block, const Use& use, bool is_new);

  const std::unique_ptr<SharedMemory> memory_;
  Header& header_;
  const pid_t process_;
  const bool expects_company_;
  std::optional<size_t> holder_;
  std::atomic<uint64_t> ceiling_ = 0;
  std::atomic<double> next_tidying_ = 0;
  std::atomic<bool> is_lock_stuck_ = false;
};

}  // namespace sds
