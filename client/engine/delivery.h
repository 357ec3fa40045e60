// Puts elements where H5Dread would: converted by the caller's own HDF5, into the memory selection.
#pragma once

#include "client/engine/dataspace.h"
#include "client/engine/identify.h"
#include "client/engine/members.h"
#include "core/src/reading/router.h"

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

// Needs a Quiet. On anything but SERVED, only bytes that the real read overwrites have changed.
Fallback deliver(const Hdf5& hdf5, const Arguments& arguments, const Dataset& dataset,
                 const Selection& selection, const MemberChoice& members, const Choice& choice);

}  // namespace sds
