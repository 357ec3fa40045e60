#pragma once

#include "core/src/os/environment.h"
#include "core/src/reading/series_table.h"
#include "core/src/tiles/row_finder.h"

namespace sds {

// What all sources and candidates of one read path share. Each part is thread-safe.
struct Resources {
  explicit Resources(Environment given) : environment(std::move(given)), home(environment.home) {}

  const Environment environment;
  Home home;
  Pipeline pipeline;
  SeriesTable series;
  RowFinder row_finder;
};

}  // namespace sds
