// Remembers what is behind each identifier, since asking HDF5 costs more than a small read.
#pragma once

#include <map>

#include "client/engine/mapped_sources.h"
#include "core/src/reading/read_path.h"

namespace sds {

// An open dataset.
struct Handle {
  Fallback refusal = Fallback::SERVED;  // why only HDF5 can serve it
  std::shared_ptr<OpenArray> array;     // null if it was refused before that was found
  int descriptor = -1;
  bool writable = false;
  Location location = {};
  std::shared_ptr<const std::string> path = nullptr;  // of the file, if there is no array
  std::shared_ptr<MappedSources> mapped = nullptr;    // if it is virtual, and is not refused
};

// HDF5 never reuses an identifier within an epoch, so closing needs no notice. Entries of closed datasets go
// when the read path starts afresh. Thread-safe.
class Registry {
 public:
  explicit Registry(ReadPath& path) : path_(path) {}

  // False if `identify` has to be asked.
  bool find(const Hdf5& hdf5, Id dataset, Handle& handle) const;
  // Also once more, if the file is writable and has changed. `file_space` is that of the read at hand.
  Handle identify(Hdf5& hdf5, Id dataset, Id file_space);
  void clear();

 private:
  struct KnownFile {
    Fallback refusal = Fallback::SERVED;
    std::shared_ptr<OpenSource> source;
    int descriptor = -1;
    bool writable = false;
    std::shared_ptr<const std::string> path = nullptr;  // only if it may be refused
  };
  using Numbers = std::pair<uint64_t, uint64_t>;
  struct Hash {
    size_t operator()(const Numbers& key) const { return key.first * 0x9e3779b97f4a7c15 + key.second; }
  };

  KnownFile file_of(const Hdf5& hdf5, Id dataset, bool parallel, const Numbers& key);
  Handle dataset_of(const Hdf5& hdf5, Id dataset, const KnownFile& file, const Location& location,
                    Id file_space);
  std::shared_ptr<OpenArray> array_described_as(const Hdf5& hdf5, Id dataset, const KnownFile& file,
                                                bool parallel, Array array);

  ReadPath& path_;
  std::unordered_map<Numbers, Handle, Hash> handles_;   // by epoch and identifier
  std::unordered_map<Numbers, KnownFile, Hash> files_;  // by epoch and file number
  // HDF5 describes a dataset as it was when its file was opened, which may be before the source's last
  // change. So each opening is asked anew, and they share an array only if they agree.
  std::map<std::tuple<uint64_t, uint64_t, uint64_t>, Handle> datasets_;  // by epoch, file number and address
  std::map<std::tuple<const Hdf5*, const OpenSource*, uint64_t>, std::shared_ptr<OpenArray>> arrays_;
};

}  // namespace sds
