// Decodes the messages of proto/. Every result is checked to be safe to compute with, and anything else
// throws Damaged.
#pragma once

#include <string_view>

#include "core/src/cost/cost.h"
#include "core/src/formats/contents.h"

namespace sds {

using Hashes = pb::Hashes<Dims, Box>;
using EarlierReplica = pb::EarlierReplica<Source>;

struct Manifest : pb::Manifest<Dataset, Layout, Striping, Step, Hashes, Box> {
  void check();

  std::vector<uint64_t> subfile_ends;  // were the subfiles laid end to end
  std::vector<uint64_t> bucket_ends;
};

// A route may list thousands of replicas, so each stays encoded until its dataset is read.
struct ListedReplica {
  void decode(std::string_view message);

  uint64_t address = 0;
  bool sorted = false;
  bool pieced = false;  // it has supplements, may need some, or is one
  std::string manifest;
};

struct Route : pb::Route<Source, ListedReplica, pb::Model, Striping, EarlierReplica> {
  void check();

  Features coefficients;
  uint64_t checksum = 0;  // of the file that it was read from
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
