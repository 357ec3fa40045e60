// Puts elements where H5Dread would: converted by the caller's own HDF5, into the memory selection.
#pragma once

#include <functional>

#include "client/engine/dataspace.h"
#include "client/engine/identify.h"
#include "client/engine/members.h"

namespace sds {

// The arguments of one read.
struct Request {
  Id dataset;
  Id memory_type;
  Id memory_space;
  Id file_space;
  Id transfer;
  void* buffer;
};

// Reads the next part of the file selection. Returns SERVED or why it could not, and never throws.
using Fetch = std::function<Fallback(const Selection& part, std::span<const Target> targets, std::byte* to)>;

// Needs a Quiet. On anything but SERVED, only bytes that the real read overwrites have changed.
Fallback deliver(const Hdf5& hdf5, const Request& request, const Dataset& dataset, bool unallocated,
                 const Selection& selection, const MemberChoice& members, const Fetch& fetch);

}  // namespace sds
