#include "core/src/original/hashing.h"

#include "core/binding/common.h"
#include "core/src/formats/wire.h"

namespace sds {
namespace {

constexpr uint64_t kCellsPerRound = 1 << 20;

void open_hasher(Hasher* self, const nb::bytes& dataset, const Storage& storage, uint64_t replica) {
  new (self) Hasher(std::make_shared<IndexedArray>(StoredArray{decode_dataset(view(dataset))}, storage),
                    storage, replica);
}

Box box_in(const Hasher& hasher, const Box& box) {
  const Box& whole = hasher.tiling.grid.layout().region;
  require_format(box.start.size() == whole.size.size() && box.size.size() == whole.size.size() &&
                 whole.contains(box));
  return box;
}

// Neighbours become one box.
std::optional<std::vector<std::pair<Sizes, Sizes>>> changed_boxes(const Hasher& hasher,
                                                                  const nb::bytes& encoded,
                                                                  const Path& folder, bool trusted) {
  const auto hashes = wire::decode<Hashes>(view(encoded));
  const nb::gil_scoped_release unlocked;
  if (!hasher.can_compare_with(hashes) || (hashes.left_out && !trusted)) return std::nullopt;
  const uint64_t count = trusted ? 0 : hasher.count_cells_in(box_in(hasher, hashes.box));
  std::vector<Box> boxes;
  for (uint64_t first = 0; first < count; first += kCellsPerRound) {
    const std::vector<uint64_t> cells =
        hasher.cells_in(hashes.box, first, std::min(count, first + kCellsPerRound));
    for (const uint64_t cell : hasher.changed_among(cells, hasher.recorded(cells, hashes, folder))) {
      Box box = hasher.tiling.box_of(cell).intersection(hashes.box);
      for (; !boxes.empty() &&
             product(box.hull(boxes.back()).size) == product(box.size) + product(boxes.back().size);
           boxes.pop_back())
        box = box.hull(boxes.back());
      boxes.push_back(box);
    }
  }
  std::vector<std::pair<Sizes, Sizes>> result;
  result.reserve(boxes.size());
  for (const Box& box : boxes)
    result.emplace_back(Sizes(box.start.begin(), box.start.end()), Sizes(box.size.begin(), box.size.end()));
  return result;
}

}  // namespace

void bind_hashing(nb::module_& m) {
  m.attr("HASH_BYTES") = sizeof(StrongHash);
  m.def(
      "earlier_replicas_name",
      [](const nb::bytes& dataset) { return hexadecimal(decode_dataset(view(dataset)).signature()); },
      "dataset"_a);
  m.def(
      "has_only_grown",
      [](const nb::bytes& before, const nb::bytes& now) {
        return decode_dataset(view(now)).has_only_grown_since(decode_dataset(view(before)));
      },
      "before"_a, "now"_a);
  nb::class_<Hasher>(m, "Hasher", "Raises DamagedError for an array whose stored bytes it cannot find.")
      .def("__init__", &open_hasher, "dataset"_a, "storage"_a, "replica"_a, nb::keep_alive<1, 3>())
      .def("changed_boxes", &changed_boxes, "hashes"_a, "folder"_a, "trusted"_a,
           "The start and size of each; None if nothing can be proven. With `trusted`, it reads no chunk.");
}

}  // namespace sds
