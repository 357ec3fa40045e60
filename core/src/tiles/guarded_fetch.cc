#include "core/src/tiles/guarded_fetch.h"

#include <cstring>
#include <mutex>
#include <shared_mutex>

#include "core/src/tiles/replica_store.h"

namespace sds {
namespace {

// Passes tiles on until it is cut off. Storage writes only to the fetcher's own buffers, as a request that
// hangs may still end long after the read has.
class Relay final : public TileFetcher::Receiver {
 public:
  Relay(TileFetcher::Receiver& receiver, size_t tiles) : receiver_(&receiver), places_(tiles) {}

  void while_waiting(uint64_t bytes) override {
    const std::shared_lock lock(mutex_);
    receiver().while_waiting(bytes);
  }
  std::byte* place_for(size_t position, const StoredTile& tile) override {
    const std::shared_lock lock(mutex_);
    places_[position] = receiver().place_for(position, tile);
    return nullptr;
  }
  void receive(size_t position, const StoredTile& tile, const std::byte* data) override {
    const std::shared_lock lock(mutex_);
    TileFetcher::Receiver& to = receiver();
    std::byte* place = places_[position];
    if (place != nullptr) std::memcpy(place, data, tile.bytes);
    to.receive(position, tile, place != nullptr ? place : data);
    ++received;
  }

  void cut_off() {
    const std::lock_guard lock(mutex_);
    receiver_ = nullptr;
  }

  std::atomic<uint64_t> received = 0;

 private:
  TileFetcher::Receiver& receiver() const { return receiver_ != nullptr ? *receiver_ : throw NotAnswering(); }

  std::shared_mutex mutex_;
  TileFetcher::Receiver* receiver_;
  std::vector<std::byte*> places_;
};

}  // namespace

void fetch_guarded(Home& home, std::shared_ptr<const Replica> replica, std::shared_ptr<OpenFiles> files,
                   std::span<const uint64_t> tiles, TileFetcher::Receiver& receiver) {
  const auto relay = std::make_shared<Relay>(receiver, tiles.size());
  try {
    home.require(
        [relay, replica = std::move(replica), files = std::move(files),
         tiles = std::vector(tiles.begin(), tiles.end())] {
          ReplicaStore store(*replica, *files);
          TileFetcher().fetch(store, tiles, *relay);
        },
        &relay->received);
  } catch (const std::exception&) {
    relay->cut_off();
    throw;
  }
}

}  // namespace sds
