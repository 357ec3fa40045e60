// Remembers what is behind each identifier, since asking HDF5 costs more than a small read.
#pragma once

#include <map>

#include "client/engine/open_datasets.h"
#include "client/engine/virtual/mapped_sources.h"
#include "client/engine/writes.h"
#include "core/src/reading/read_path.h"
#include "core/src/storage/local_file.h"
#include "core/src/storage/remote_object.h"

namespace sds {

// An open dataset.
struct Handle {
  std::shared_ptr<const Storage> storage_for_one_read() const {
    return remote.reader != nullptr ? RemoteObject::for_one_read(remote.reader) : storage;
  }

  Obstacle refusal;                            // why only HDF5 can serve it
  std::shared_ptr<OpenArray> array = {};       // null if it was refused before that was found
  std::shared_ptr<MappedSources> mapped = {};  // if it is virtual, and is not refused
  std::shared_ptr<const LocalFile> storage = {};
  std::optional<FileObject> object = {};  // through which h5py reads it
  bool is_fixed = false;                  // as that has it
  Remote remote = {};
  bool writable = false;
  Location location = {};
  std::shared_ptr<const std::string> path = {};  // of the file, if there is no array
};

// HDF5 never reuses an identifier within an epoch, so closing needs no notice. Entries of closed datasets go
// when the read path starts afresh. Thread-safe.
class Registry {
 public:
  explicit Registry(ReadPath& path) : path_(path) {}

  // Null if `identify` has to be asked.
  std::shared_ptr<const Handle> find(const Hdf5& hdf5, Id dataset) const;
  // Also once more, if the file is writable and has changed. `file_space` is that of the read at hand.
  std::shared_ptr<const Handle> identify(Hdf5& hdf5, Id dataset, Id file_space);
  void clear();

  Writes writes;
  OpenDatasets open_datasets;

 private:
  struct KnownFile {
    Obstacle refusal;
    std::shared_ptr<OpenSource> source;
    std::shared_ptr<const LocalFile> storage;
    std::optional<FileObject> object;
    bool is_fixed = false;
    Remote remote;
    bool writable = false;
    std::shared_ptr<const std::string> path = nullptr;  // only if it may be refused
  };
  struct KnownArray {
    std::shared_ptr<OpenArray> array;
    std::shared_ptr<const VirtualDataset> mapped;
  };
  using Numbers = std::pair<uint64_t, uint64_t>;
  struct Hash {
    size_t operator()(const Numbers& key) const { return key.first * 0x9e3779b97f4a7c15 + key.second; }
  };

  KnownFile file_of(const Hdf5& hdf5, Id dataset, bool parallel, const Numbers& key);
  Handle dataset_of(const Hdf5& hdf5, Id dataset, const KnownFile& file, const Location& location,
                    Id file_space);
  KnownArray array_described_as(const Hdf5& hdf5, Id dataset, const KnownFile& file, bool parallel,
                                Obstacle refusal, StoredArray array, std::vector<Mapping> mappings);

  ReadPath& path_;
  std::unordered_map<Numbers, std::shared_ptr<const Handle>, Hash> handles_;  // by epoch and identifier
  std::unordered_map<Numbers, KnownFile, Hash> files_;                        // by epoch and file number
  // HDF5 describes a dataset as it was when its file was opened, which may be before the source's last
  // change. So each opening is asked anew, and they share an array only if they agree.
  std::map<std::tuple<uint64_t, uint64_t, uint64_t>, Handle> datasets_;  // by epoch, file number and address
  std::map<std::tuple<const Hdf5*, const OpenSource*, uint64_t>, KnownArray> arrays_;
};

}  // namespace sds
