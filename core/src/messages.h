// Decodes the messages of proto/ without protobuf's runtime. Every result is checked to be safe to compute
// with, and anything else throws Damaged.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "core/src/cost.h"

namespace sds {

// There may be hundreds of thousands, so a step has only what the reader cannot ask HDF5.
struct Step {
  uint64_t source_key = 0;
  uint64_t fingerprint = 0;  // of its dataset
  uint64_t first = 0;
  uint64_t stored_bytes = 0;
  std::vector<uint64_t> undefined;
};

struct Manifest {
  uint64_t id = 0;
  Dataset dataset;
  Layout layout;
  std::vector<uint64_t> subfile_ends;  // were the subfiles laid end to end
  Striping striping;
  std::vector<uint64_t> bucket_ends;
  double decode_seconds_per_byte = 0;
  std::vector<Step> steps;  // by the source's key

  std::span<const Step> steps_of(uint64_t source_key) const;
};

// A route may list thousands of replicas, so they stay encoded until their dataset is read.
struct Route {
  struct Entry {
    uint64_t address;
    bool sorted;
    std::string manifest;
  };

  Source source;
  std::vector<Entry> replicas;
  std::vector<uint64_t> merged;
  std::vector<uint64_t> merged_addresses;
  Features coefficients;
  Striping striping;
  uint64_t tile_cache_bytes = 0;
};

Source decode_source(std::string_view message);
Dataset decode_dataset(std::string_view message);
Layout decode_layout(std::string_view message, const Dataset& dataset);
Pattern decode_pattern(std::string_view message, const Dataset& dataset);
Striping decode_striping(std::string_view message);
Manifest decode_manifest(std::string_view message);
Route decode_route(std::string_view message);

void check_layout(const Layout& layout, const Dataset& dataset);

}  // namespace sds
