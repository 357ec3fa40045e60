// Where the elements of a virtual dataset come from. Pure.
#pragma once

#include <string>

#include "core/src/geometry/selection.h"

namespace sds {

// The elements of the two slabs pair up in row-major order.
struct Mapping {
  std::string file;
  std::string dataset;
  std::vector<Range> target;  // in the virtual dataset, as far as its shape reaches
  std::vector<Range> source;  // empty for all of it
  int target_unlimited = -1;  // the axis along which it goes as far as the source does
  int source_unlimited = -1;
  bool numbered = false;  // it is one block of a mapping with %b in a name, so its file has to be there
  size_t follows = 0;     // so many mappings before it have to be found, or HDF5 never gets to it

  bool operator==(const Mapping&) const = default;
};

// Elements that a read takes from one source, and the slab of the read's own elements that they fill.
struct Transfer {
  Slab source;
  Slab place;
};

// The slabs of one mapping, once its source's shape is known.
class PairedSlabs {
 public:
  // Nothing unless they have the same lengths, apart from axes of length 1, and lie within the source.
  static std::optional<PairedSlabs> of(const Mapping& mapping, const Dims& source_shape);

  // Nothing if it takes too many.
  std::optional<std::vector<Transfer>> transfers_for(const Slab& wanted) const;

 private:
  Slab target_;
  Slab source_;
  PerAxis<int> partners_;  // for each axis of the target, the source's, or -1
};

bool touches(const Mapping& mapping, const Slab& wanted);

}  // namespace sds
