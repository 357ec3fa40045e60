// What the parts of sds.core.native share. Messages cross as their encoded bytes.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <span>

#include "core/src/formats/messages.h"

namespace sds {

namespace nb = nanobind;
using namespace nb::literals;

using Path = std::filesystem::path;
using Sizes = std::vector<uint64_t>;
using Hyperslab = std::vector<std::array<uint64_t, 4>>;  // start, stride, count and block of each axis
using Corners = std::pair<Sizes, Sizes>;                 // a box's start and size
using PackedInput = nb::ndarray<const uint8_t, nb::c_contig, nb::device::cpu>;
using PackedOutput = nb::ndarray<uint8_t, nb::c_contig, nb::device::cpu>;
using Unlocked = nb::call_guard<nb::gil_scoped_release>;

template <class T>
using Vector = nb::ndarray<T, nb::ndim<1>, nb::c_contig, nb::device::cpu>;

inline std::string_view view(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }
inline nb::bytes bytes_of(std::string_view text) { return nb::bytes(text.data(), text.size()); }

inline void require(bool condition, const char* complaint) {
  if (!condition) throw std::invalid_argument(complaint);
}

inline Dims dims_of(const Sizes& sizes) {
  Dims dims;
  for (uint64_t size : sizes) dims.push_back(size);
  return dims;
}

inline Box box_of(const Corners& box) {
  require(box.first.size() == box.second.size(), "a box's start and size differ in rank");
  return {dims_of(box.first), dims_of(box.second)};
}

inline Selection selection_of(const Hyperslab& hyperslab, const Box& within) {
  require(hyperslab.size() == within.size.size(), "the selection has the wrong rank");
  Slab slab;
  for (const auto& [start, stride, count, block] : hyperslab) {
    require(count > 0 && block > 0 && (count == 1 || stride >= block),
            "the selection is empty or overlaps itself");
    slab.push_back(Range::hyperslab(start, stride, count, block));
  }
  Selection selection(slab);
  require(within.contains(selection.bounds()), "the selection is out of bounds");
  return selection;
}

inline std::span<const std::byte> span_of(const PackedInput& array) {
  return {reinterpret_cast<const std::byte*>(array.data()), array.size()};
}
inline std::span<std::byte> span_of(const PackedOutput& array) {
  return {reinterpret_cast<std::byte*>(array.data()), array.size()};
}

void bind_storage(nb::module_& m);
void bind_virtual_datasets(nb::module_& m);
void bind_reading(nb::module_& m);
void bind_read_path(nb::module_& m);
void bind_archives(nb::module_& m);
void bind_sources(nb::module_& m);
void bind_hashing(nb::module_& m);
void bind_writing(nb::module_& m);
void bind_kernels(nb::module_& m);
void bind_cost(nb::module_& m);
void bind_traces(nb::module_& m);

}  // namespace sds
