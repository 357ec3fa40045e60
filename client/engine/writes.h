// Notes which datasets the program has written to. HDF5 may hold newer data of those than their files do.
#pragma once

#include <set>
#include <tuple>

#include "client/engine/identify.h"

namespace sds {

// Thread-safe.
class Writes {
 public:
  void note(Hdf5& hdf5, Id dataset);
  bool has_written(uint64_t epoch, const Location& location) const;

 private:
  std::set<std::tuple<uint64_t, uint64_t, uint64_t>> written_;  // by epoch, file number and address
  std::pair<uint64_t, Id> recent_[16] = {};                     // epochs and identifiers that are noted
  uint64_t forgotten_up_to_ = 0;  // in files with such numbers, any dataset may have been written
};

}  // namespace sds
