#pragma once

#include "client/engine/hdf5.h"
#include "core/src/geometry/selection.h"

namespace sds {

// What an HDF5 dataspace selects, with its offset applied. A scalar has the extent [1].
struct Dataspace {
  Dims extent;
  Selection selection;

  // False if the selection leaves the extent or is not understood. No HDF5 call fails for a dataspace that a
  // read has just accepted.
  bool describe(const Hdf5& hdf5, Id space);
  void select_all(const Dims& whole);

  // The position of the first element, if the selected ones are next to each other in memory.
  std::optional<uint64_t> packed_offset() const;
  bool repeats_points() const;
};

}  // namespace sds
