// Puts elements where H5Dread would: converted by the caller's own HDF5, into the memory selection.
#pragma once

#include "client/engine/dataspace.h"
#include "client/engine/identify.h"
#include "client/engine/members.h"
#include "core/src/reading/request.h"

namespace sds {

// The arguments of one read.
struct Arguments {
  Id dataset;
  Id memory_type;
  Id memory_space;
  Id file_space;
  Id transfer;
  void* buffer;
};

// For elements that the fetcher gives in the memory type, whatever the file has. As for `deliver`.
Obstacle deliver_unconverted(const Hdf5& hdf5, const Arguments& arguments, const Dataset& dataset,
                             const Selection& selection, Fetcher& fetcher);

// Needs a Quiet. If it or the fetcher fails, only bytes that the real read overwrites have changed.
Obstacle deliver(const Hdf5& hdf5, const Arguments& arguments, const Dataset& dataset, bool unallocated,
                 const Selection& selection, const MemberChoice& members, Fetcher& fetcher);

}  // namespace sds
