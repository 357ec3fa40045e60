#include "core/src/kernels/copy.h"

#include <cstring>

#include "core/src/kernels/transpose.h"

namespace sds {
namespace {

// Drops loops of one turn, joins loops that continue each other, and puts the target's fastest axis last.
CopyAxes simplify(const CopyAxes& axes) {
  CopyAxes sorted;
  for (const CopyAxis& axis : axes) {
    if (axis.count > 1) sorted.push_back(axis);
  }
  std::sort(sorted.begin(), sorted.end(), [](auto& a, auto& b) { return a.to_stride > b.to_stride; });
  CopyAxes joined;
  for (CopyAxis axis : sorted) {
    if (!joined.empty() && joined.back().from_stride == axis.count * axis.from_stride &&
        joined.back().to_stride == axis.count * axis.to_stride) {
      axis.count *= joined.back().count;
      joined.pop_back();
    }
    joined.push_back(axis);
  }
  return joined;
}

template <class Inner>
void loop(const std::byte* from, std::byte* to, const CopyAxis* axis, const CopyAxis* end,
          const Inner& inner) {
  if (axis == end) return inner(from, to);
  for (uint64_t i = 0; i < axis->count; ++i) {
    loop(from + i * axis->from_stride, to + i * axis->to_stride, axis + 1, end, inner);
  }
}

void repeat(const std::byte* element, uint64_t element_bytes, std::byte* to, uint64_t bytes) {
  std::memcpy(to, element, element_bytes);
  for (uint64_t done = element_bytes; done < bytes; done *= 2)
    std::memcpy(to + done, to, std::min(done, bytes - done));
}

}  // namespace

void copy_strided(const std::byte* from, std::byte* to, const CopyAxes& axes, uint64_t element_bytes) {
  CopyAxes outer = simplify(axes);
  // A run that is packed on both sides is just a larger element.
  if (!outer.empty() && outer.back().from_stride == element_bytes &&
      outer.back().to_stride == element_bytes) {
    element_bytes *= outer.back().count;
    outer.pop_back();
  }
  if (outer.empty()) {
    std::memcpy(to, from, element_bytes);
    return;
  }
  const CopyAxis rows = outer.back();
  outer.pop_back();
  if (rows.from_stride == 0 && rows.to_stride == element_bytes) {
    return loop(from, to, outer.begin(), outer.end(), [&](const std::byte* source, std::byte* target) {
      repeat(source, element_bytes, target, rows.count * element_bytes);
    });
  }
  auto* packed =
      std::find_if(outer.begin(), outer.end(), [&](auto& a) { return a.from_stride == element_bytes; });
  if (packed == outer.end() || rows.to_stride != element_bytes) {
    loop(from, to, outer.begin(), outer.end(), [&](const std::byte* source, std::byte* target) {
      gather(source, rows.from_stride, target, rows.to_stride, rows.count, element_bytes);
    });
    return;
  }
  const CopyAxis columns = *packed;
  std::copy(packed + 1, outer.end(), packed);
  outer.pop_back();
  loop(from, to, outer.begin(), outer.end(), [&](const std::byte* source, std::byte* target) {
    transpose(source, rows.from_stride, target, columns.to_stride, rows.count, columns.count, element_bytes);
  });
}

}  // namespace sds
