#pragma once

#include "core/src/os/environment.h"
#include "core/src/os/pace.h"
#include "core/src/reading/route_file.h"
#include "core/src/reading/series_table.h"
#include "core/src/tiles/row_finder.h"

namespace sds {

// What all sources and candidates of one read path share. Each part is thread-safe.
struct Resources {
  explicit Resources(Environment given)
      : environment(std::move(given)), home(environment.home), pace(environment) {
    pipeline.cache().set_limit(environment.tile_cache_bytes);
    if (environment.share) pipeline.sharing().enable(environment.home, environment.tile_cache_bytes);
  }

  const Environment environment;
  Home home;
  Pace pace;
  Pipeline pipeline{&home};
  SeriesTable series;
  EarlierReplicaTable earlier_replicas;
  RowFinder row_finder;
  const std::shared_ptr<const Route> no_route = std::make_shared<const Route>();
  int slow_small_reads = 0;      // of filtered chunks, in a row, of whatever array; needs the lock
  uint64_t last_line_reads = 0;  // likewise of the reads that fell on one line
};

}  // namespace sds
