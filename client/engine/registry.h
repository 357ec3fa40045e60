// Remembers what is behind each identifier, since asking HDF5 costs more than a small read.
#pragma once

#include <map>

#include "client/engine/identify.h"
#include "client/engine/lock.h"
#include "client/engine/router.h"
#include "client/engine/sampler.h"
#include "client/engine/spool.h"

namespace sds {

// One version of a file, however often it is opened.
struct KnownSource {
  KnownSource(const Source& source, const std::string& home) : source(source), route_file(home, source) {}

  Source source;
  RouteFile route_file;
  Key last_key;                     // needs the lock
  std::atomic<int> slow_names = 0;  // look-ups that took long
};

// One dataset of such a source, as one library reads it. All but `dataset` needs the lock.
struct KnownDataset : TracedDataset {
  Fallback refusal = Fallback::SERVED;
  std::shared_ptr<KnownSource> source;
  Router router;
  Sampler sampler;
};

// An open dataset.
struct Handle {
  Fallback refusal = Fallback::SERVED;  // why no replica can serve it
  std::shared_ptr<KnownDataset> known;  // null if it was refused before that was found
  int descriptor = -1;
};

// HDF5 never reuses an identifier within an epoch, so closing needs no notice. Entries of closed datasets go
// when the registry is full and starts afresh.
class Registry {
 public:
  Registry(Mutex& mutex, const std::string& home) : mutex_(mutex), home_(home) {}

  // Takes the lock itself, as it must not hold it while it asks HDF5.
  Handle identify(Hdf5& hdf5, Id dataset);

  // The rest needs the lock.
  const Handle* find(const Hdf5& hdf5, Id dataset);
  void charge(size_t bytes) { bytes_ += bytes; }
  bool full() const;
  void clear();

 private:
  struct OpenFile {
    Fallback refusal = Fallback::SERVED;
    std::shared_ptr<KnownSource> source;
    int descriptor = -1;
  };
  using Numbers = std::pair<uint64_t, uint64_t>;
  struct Hash {
    size_t operator()(const Numbers& key) const { return key.first * 0x9e3779b97f4a7c15 + key.second; }
  };

  OpenFile file_of(const Hdf5& hdf5, Id dataset, bool parallel, const Numbers& key);
  std::shared_ptr<KnownDataset> dataset_of(const Hdf5& hdf5, Id dataset, const OpenFile& file,
                                           const Location& location);

  Mutex& mutex_;
  const std::string& home_;
  size_t bytes_ = 0;
  std::unordered_map<Numbers, Handle, Hash> handles_;  // by epoch and identifier
  std::unordered_map<Numbers, OpenFile, Hash> files_;  // by epoch and file number
  std::unordered_map<uint64_t, std::shared_ptr<KnownSource>> sources_;
  std::map<std::tuple<const Hdf5*, const KnownSource*, uint64_t>, std::shared_ptr<KnownDataset>> datasets_;
};

}  // namespace sds
