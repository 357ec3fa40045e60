// The rules of virtual datasets, for the engine and the server alike: where their elements come from. Pure.
#pragma once

#include <array>
#include <span>
#include <string>

#include "core/src/formats/source.h"
#include "core/src/geometry/selection.h"

namespace sds {

constexpr size_t kMaxMappings = 1 << 14;  // each takes a share of the memory for traces

// As HDF5 gives it. A name has %b for the number of a block, and %% for a percent sign.
struct DeclaredMapping {
  using Hyperslab = std::vector<std::array<uint64_t, 4>>;  // start, stride, count and block of each axis

  std::string file;
  std::string dataset;
  Hyperslab target;
  Hyperslab source;  // empty for all of it
};

// Elements of one source, and the slab that they fill. The two pair up in row-major order.
struct Transfer {
  Slab source;
  Slab place;
};

struct Mapping {
  // Nothing unless it takes as many elements as it fills, and all lie within the source.
  std::optional<Transfer> slabs_for(const Dims& source_shape) const;
  bool touches(const Slab& wanted) const;
  const std::string& file_in(const Dataset& whole) const { return file == "." ? whole.source.path : file; }
  bool operator==(const Mapping&) const = default;

  std::string file;
  std::string dataset;
  std::vector<Range> target;  // in the virtual dataset, up to the end of its shape
  std::vector<Range> source;  // empty for all of it
  int target_unlimited = -1;  // the axis along which it goes as far as the source does
  int source_unlimited = -1;
  bool numbered = false;  // it is one block of a mapping with %b in a name, so its file has to be there
  size_t follows = 0;     // so many mappings before it have to be found, or HDF5 never gets to it
};

uint64_t elements_in(const Slab& slab);

// Ends each at the shape, and makes one mapping of each block that has a source of its own. Empty if they are
// not understood, or too many.
std::vector<Mapping> expand(std::span<const DeclaredMapping> declared, const Dims& shape);

// The transfers for the elements of a mapping that a read wants, with places among the read's own. Nothing if
// there are too many, or the slabs differ in more than axes of length 1.
std::optional<std::vector<Transfer>> transfers_for(const Transfer& mapped, const Slab& wanted);

// How some places fill a box.
struct Filling {
  Filling() = default;
  Filling(std::span<const Slab> places, const Dims& sides);

  // Why HDF5 might give other values than those of the mappings in turn, on the fill value. Null if it
  // cannot.
  const char* ambiguity(size_t mappings, bool has_fill_value) const;

  bool has_holes = false;
  bool overlaps = false;
};

// Copies packed elements to a slab of an array whose axes have these strides, of `step` bytes each.
void copy_to_place(const std::byte* from, const Slab& place, const Dims& strides, uint64_t element_bytes,
                   uint64_t step, std::byte* to);

// Costs are estimated as if the whole were stored like its first source.
void take_chunks_from(const Dataset& first, Dataset& whole);

}  // namespace sds
