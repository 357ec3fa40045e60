#include "core/binding/common.h"
#include "core/src/kernels/copy.h"
#include "core/src/kernels/sorting.h"
#include "core/src/kernels/transpose.h"
#include "core/src/os/threads.h"

namespace sds {
namespace {

using Input = nb::ndarray<const uint8_t, nb::device::cpu>;
using Output = nb::ndarray<uint8_t, nb::device::cpu>;

void copy_array(const Input& from, const Output& to) {
  require(from.ndim() > 0 && from.ndim() == to.ndim(), "the arrays differ in rank");
  CopyAxes axes;
  for (size_t a = 0; a < from.ndim(); ++a) {
    require(from.shape(a) == to.shape(a) && from.stride(a) >= 0 && to.stride(a) >= 0,
            "the arrays differ in shape");
    axes.push_back(
        {from.shape(a), static_cast<uint64_t>(from.stride(a)), static_cast<uint64_t>(to.stride(a))});
  }
  if (from.size() == 0) return;
  copy_strided(reinterpret_cast<const std::byte*>(from.data()), reinterpret_cast<std::byte*>(to.data()), axes,
               1);
}

template <class Key>
void order_keys(const Vector<const Key>& keys, const Vector<uint32_t>& order) {
  require(keys.size() == order.size() && keys.size() <= UINT32_MAX, "the arrays differ in length");
  stable_order(std::span(keys.data(), keys.size()), order.data());
}

void bucket_keys(const Vector<const uint64_t>& keys, uint64_t first_row,
                 const Vector<const uint64_t>& splitters, const Vector<uint16_t>& buckets) {
  require(keys.size() == buckets.size() && splitters.size() / 2 <= UINT16_MAX, "the arrays do not fit");
  find_buckets({keys.data(), keys.size()}, first_row,
               {reinterpret_cast<const Splitter*>(splitters.data()), splitters.size() / 2}, buckets.data());
}

void take_rows(const Input& from, const Vector<const uint32_t>& rows, const PackedOutput& to) {
  const std::span positions(rows.data(), rows.size());
  require(from.ndim() == 2 && (from.shape(1) == 1 || from.stride(1) == 1) &&
              to.size() == rows.size() * from.shape(1),
          "the arrays do not fit");
  require(std::all_of(positions.begin(), positions.end(),
                      [rows = from.shape(0)](uint32_t row) { return row < rows; }),
          "a row is out of bounds");
  take(reinterpret_cast<const std::byte*>(from.data()), from.stride(0), positions, from.shape(1),
       span_of(to).data());
}

}  // namespace

void bind_kernels(nb::module_& m) {
  m.def("copy_array", &copy_array, "source"_a.noconvert(), "target"_a.noconvert(), Unlocked(),
        "target[...] = source, by the SIMD kernels. The last axis holds the bytes of one element.");
  m.def("simd_target", &simd_target);
  m.def("useful_threads", [] { return useful_threads(SIZE_MAX); });
  m.def("stable_order", &order_keys<uint16_t>, "keys"_a.noconvert(), "order"_a.noconvert(), Unlocked());
  m.def("stable_order", &order_keys<uint64_t>, "keys"_a.noconvert(), "order"_a.noconvert(), Unlocked());
  m.def("find_buckets", &bucket_keys, "keys"_a, "first_row"_a, "splitters"_a, "buckets"_a.noconvert(),
        Unlocked(), "Splitters are a key and a row each, end to end.");
  m.def("take_rows", &take_rows, "source"_a.noconvert(), "rows"_a, "target"_a.noconvert(), Unlocked(),
        "target[...] = source[rows], where each row is bytes.");
}

}  // namespace sds
