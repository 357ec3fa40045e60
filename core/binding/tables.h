// Rows and columns of a table, as Python gives them.
#pragma once

#include "core/binding/common.h"
#include "core/src/formats/index.h"
#include "core/src/formats/replica.h"
#include "core/src/tiles/extractor.h"

namespace sds {

using Spans = std::vector<std::pair<uint64_t, uint64_t>>;  // the first row, and the one after the last
using Columns =
    std::vector<std::array<uint64_t, 3>>;  // offset and bytes in the record, and place in the result

inline std::pair<uint64_t, uint64_t> pair_of(const Field& field) { return {field.offset, field.bytes}; }

inline nb::bytes bytes_of(const std::vector<IndexRecord>& records) {
  return nb::bytes(records.data(), records.size() * sizeof(IndexRecord));
}

inline Selection selection_of_rows(const Spans& rows, const Replica& replica) {
  const Box& region = replica.manifest.layout.region;
  require(region.size.size() == 1 && !rows.empty(), "there are no rows");
  std::vector<uint64_t> corners;
  for (const auto& [first, end] : rows) {
    require(region.start[0] <= first && first < end && end <= region.end(0), "rows are out of bounds");
    corners.insert(corners.end(), {first, end - 1});
  }
  auto selection = Selection::blocks(1, std::move(corners));
  if (!selection) throw std::invalid_argument("the rows do not ascend");
  return std::move(*selection);
}

inline std::vector<Target> targets_of(const Columns& columns, const Selection& rows, const PackedOutput& to) {
  std::vector<Target> targets;
  for (const auto& [from, bytes, place] : columns) {
    require(bytes > 0 && place + bytes * rows.elements() <= to.size(), "the buffer is too small");
    targets.push_back({from, bytes, place, bytes});
  }
  return targets;
}

}  // namespace sds
