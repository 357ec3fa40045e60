#pragma once

#include "core/src/os/home.h"
#include "core/src/tiles/tile_fetcher.h"

namespace sds {

// Fetches a replica's tiles from a home that may hang. It throws as Home::require does, and after that
// nothing is handed to the receiver or written to a place that it has named.
void fetch_guarded(Home& home, std::shared_ptr<const Replica> replica, std::shared_ptr<OpenFiles> files,
                   std::span<const uint64_t> tiles, TileFetcher::Receiver& receiver);

}  // namespace sds
