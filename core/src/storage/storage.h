// Bytes, wherever they lie. Nothing that reads from a storage knows of a descriptor or a path.
#pragma once

#include "core/src/formats/source.h"
#include "core/src/os/file.h"
#include "core/src/os/mapped_writes.h"

namespace sds {

constexpr uint64_t kWindowBytes = 16 << 20;  // that storage is asked for ahead of the reading

// SDS must not go on with a read, though nothing is damaged.
struct Refused : std::exception {
  explicit Refused(pb::Fallback reason) : reason(reason) {}
  pb::Fallback reason;
};

// Threads may call it at once.
class Storage {
 public:
  struct Version {
    Source source;              // with no path; all zeros if it cannot be told
    bool hides_writes = false;  // some writes never make it another
  };

  virtual ~Storage() = default;

  // Throws Damaged if the bytes end first, and otherwise std::system_error or Refused.
  virtual void read(uint64_t offset, std::byte* to, size_t bytes) const = 0;
  // A hint that these bytes will be read.
  virtual void start_reading(uint64_t offset, uint64_t bytes) const = 0;
  // Whether long runs come faster with no hints.
  virtual bool reads_ahead() const = 0;
  // How far the hints should be ahead of the reading.
  virtual uint64_t window_bytes() const { return kWindowBytes; }
  virtual Version version() const = 0;
  // Sees to it that each later write makes another version, once this one has settled. False if it cannot.
  virtual bool expose_writes(Waiting waiting) const = 0;

  bool holds(const Source& source) const { return source.is_same_version(version().source); }
};

}  // namespace sds
