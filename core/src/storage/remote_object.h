#pragma once

#include <mutex>
#include <vector>

#include "core/src/storage/storage.h"

namespace sds {

// One version of an object in a store. A `Reader` of core/remote/reader.py fetches its bytes, with the
// program's own credentials. It refers to that. An exception of the program's, such as KeyboardInterrupt,
// stays pending on the thread that met it.
class RemoteObject final : public Storage {
 public:
  struct Identity {
    Source source;
    pb::Link link;
    pb::Fallback refusal = pb::Fallback::SERVED;  // why it can have no replica, if so
  };

  explicit RemoteObject(void* reader) : reader_(reader) {}
  // For one read, on one thread. That does without the GIL until it lets go, so other threads can read too.
  static std::shared_ptr<const Storage> for_one_read(void* reader);

  // Its source is not known if the reader has raised.
  Identity identity() const;
  // Otherwise they wait for the next read.
  void send_hints() const;

  void read(uint64_t offset, std::byte* to, size_t bytes) const override;
  void start_reading(uint64_t offset, uint64_t bytes) const override;
  bool reads_ahead() const override { return false; }
  uint64_t window_bytes() const override { return 3 * kWindowBytes; }
  Version version() const override { return {identity().source}; }
  bool expose_writes(Waiting /*waiting*/) const override { return true; }

 private:
  struct OneRead;

  // Needs the GIL. The reader gets them together, so that it can join them.
  void* take_hints() const;

  void* const reader_;
  mutable std::mutex mutex_;
  mutable std::vector<uint64_t> hints_;  // starts and ends
};

}  // namespace sds
