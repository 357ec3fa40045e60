// The three things that a replica can hold.
#pragma once

#include <optional>
#include <span>
#include <variant>

#include "core/src/formats/source.h"
#include "core/src/geometry/selection.h"

namespace sds {

constexpr uint64_t kUnlimitedExtent = UINT64_MAX;

// The whole chunks that a box overlaps.
struct ChunkCover {
  double bytes;            // when decoded
  uint64_t hash;           // of which ones they are
  double taken_share = 1;  // by the selection, if the box is the bounds of one

  bool is_mostly_left() const { return taken_share < 0.5; }
};

// One dataset of a source. Its source and its address identify it.
struct StoredArray : Dataset {
  bool is_same(const StoredArray& other) const;
  // Of all that `is_same` compares. It does not follow from the source's key.
  uint64_t fingerprint() const;
  // Of all that its decoded chunks depend on. A caller may describe an array as it was before the last
  // change.
  uint64_t decoding_key() const;
  ChunkCover cover_of(const Box& box) const;
  ChunkCover cover_of(const Selection& selection) const;
  bool has_undefined_in(const Box& box) const;
  uint64_t row_bytes() const { return product(shape) / shape[0] * element_bytes; }
};

// Arrays of one length in one source. A record is one row of each.
struct ColumnGroup {
  // Where the array's row begins in each record, if it is one of the columns.
  std::optional<uint64_t> offset_of(const StoredArray& array) const;

  Source source;
  uint64_t rows;
  std::vector<Member> columns;
};

// One array of a series. There may be hundreds of thousands, so it has only what a reader cannot ask HDF5.
struct Step {
  void decode(std::string_view message);

  uint64_t source_key = 0;
  uint64_t fingerprint = 0;
  uint64_t first = 0;  // on the first axis of the series
  uint64_t stored_bytes = 0;
  std::vector<Box> undefined;
};

// Arrays of any number of sources, end to end. It has no source or address of its own.
struct Series {
  Series(const Dataset& stored, std::vector<Step> steps);

  std::span<const Step> steps_of(uint64_t source_key) const;
  // Null if the array is not one of the steps.
  const Step* step_of(const StoredArray& array) const;
  // Otherwise the array's first axis is time already.
  bool adds_axis_to(const StoredArray& array) const { return shape.size() > array.shape.size(); }

  Dims shape;
  uint64_t element_bytes;
  std::vector<Step> steps;  // by the source's key
};

using Contents = std::variant<StoredArray, ColumnGroup, Series>;

Contents contents_of(const Dataset& stored, std::vector<Step> steps);

}  // namespace sds
