// What can be said of reading an original by SDS with no calibration, from the shape of the read alone.
#pragma once

#include "core/src/formats/source.h"
#include "core/src/geometry/selection.h"

namespace sds {

// Whether SDS reads this from the original faster than HDF5 does, on any storage. A small read of chunks that
// HDF5's cache can hold counts as slower.
bool is_faster_directly(const Dataset& dataset, const Selection& selection);
// The same for one rank's share of a collective read by so many.
bool is_faster_than_collective(const Dataset& dataset, const Selection& selection, uint64_t processes,
                               bool is_local);
// Whether so many ranks with selections like this one need so much of a contiguous array's span that storage
// had better stream it than seek for each piece.
bool is_span_worth_streaming(const Dataset& dataset, const Selection& selection, uint64_t ranks);
// Of unfiltered data: in what units to fetch it, so that they are few and hold little that is not wanted.
uint64_t useful_tile_bytes(const Dataset& dataset, const Selection& selection);

}  // namespace sds
