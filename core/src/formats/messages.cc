#include "core/src/formats/messages.h"

#include <cmath>

#include "core/src/formats/wire.h"

namespace sds {
namespace {

void require(bool condition, const char* complaint) {
  if (!condition) throw Damaged(complaint);
}

void check_amount(double value) {
  require(std::isfinite(value) && value >= 0, "it has a negative or infinite amount");
}

// Whether the sizes are positive and their product stays within `limit`.
bool fits(const Dims& sizes, uint64_t element_bytes, uint64_t limit) {
  for (uint64_t size : sizes) {
    if (size == 0 || __builtin_mul_overflow(element_bytes, size, &element_bytes)) return false;
  }
  return element_bytes > 0 && element_bytes <= limit;
}

void check_box(const Box& box, const Dims& shape) {
  require(box.start.size() == shape.size() && box.size.size() == shape.size(), "a box has the wrong rank");
  for (size_t a = 0; a < shape.size(); ++a) {
    require(box.start[a] < shape[a] && box.size[a] > 0 && box.size[a] <= shape[a] - box.start[a],
            "a box lies outside its dataset");
  }
}

void check_axis(const Pattern::Axis& axis) {
  check_amount(axis.steps);
  require(axis.length > 0 && axis.block > 0 && axis.block <= axis.stride && axis.low < axis.high &&
              static_cast<double>(axis.length / axis.block) * axis.stride < 0x1p63 &&  // NOLINT: whole blocks
              axis.length <= axis.high - axis.low &&
              Range{0, axis.length, axis.stride, axis.block, 0}.span() <= axis.high - axis.low,
          "a pattern does not fit its bounds");
}

std::vector<uint64_t> running_sums(std::vector<uint64_t> parts) {
  uint64_t sum = 0;
  for (uint64_t& part : parts) {
    require(part <= kMaxDatasetBytes - sum, "its parts are too large");
    part = sum += part;
  }
  return parts;
}

void complete_layout(Layout& layout, const Dataset& dataset) {
  if (layout.region == Box()) layout.region = dataset.whole();
  check_layout(layout, dataset);
}

}  // namespace

void Dataset::check() const {
  require(!shape.empty() && fits(shape, element_bytes, kMaxDatasetBytes),
          "its dataset has an impossible shape");
  require(chunk.empty() || (chunk.size() == shape.size() && fits(chunk, element_bytes, kMaxDatasetBytes)),
          "its dataset has impossible chunks");
  require(max_shape.empty() || max_shape.size() == shape.size(), "its largest shape has the wrong rank");
  require(fill_value.empty() || fill_value.size() == element_bytes, "its fill value has the wrong size");
  check_amount(decode_factor);
  check_amount(storage_factor);
  check_amount(link.round_trip_seconds);
  check_amount(link.bytes_per_second);
  require(written_chunks == 0 || !chunk.empty(), "it counts chunks, but has none");
  if (written_chunks > 0) check_box(written, shape);
  uint64_t end = 0;
  for (const Member& member : members) {
    require(end <= member.offset && member.offset <= element_bytes &&
                member.bytes <= element_bytes - member.offset,
            "its members overlap or lie outside the record");
    end = member.offset + member.bytes;
  }
  for (const Box& box : undefined) check_box(box, shape);
}

void Striping::check() {
  count = std::clamp<uint64_t>(count, 1, 1 << 20);
  bytes = std::clamp<uint64_t>(bytes, kRowBytes, uint64_t{1} << 40);
}

void Manifest::check() {
  dataset.check();  // it may have been left out
  complete_layout(layout, dataset);
  check_amount(decode_seconds_per_byte);
  if (!covered_region.size.empty() || !covered_region.start.empty()) check_box(covered_region, dataset.shape);
  subfile_ends = running_sums(subfile_bytes);
  bucket_ends = running_sums(bucket_rows);
}

void Route::check() {
  for (const double coefficient : model.coefficients) check_amount(coefficient);
  coefficients = coefficients_of(model.coefficients);
}

void check_layout(const Layout& layout, const Dataset& dataset) {
  const Dims axes = source_order(dataset.shape.size());
  require(std::is_permutation(axes.begin(), axes.end(), layout.order.begin(), layout.order.end()),
          "its axis order is not a permutation");
  require(layout.tile.size() == axes.size() && fits(layout.tile, dataset.element_bytes, kMaxTileBytes),
          "its tile shape is impossible");
  require(static_cast<uint32_t>(layout.tile_order) < pb::kTileOrderCount, "its tile order is unknown");
  require(static_cast<uint32_t>(layout.codec) < pb::kCodecCount, "its codec is unknown");
  check_box(layout.region, dataset.shape);
  for (const Box& box : layout.outdated) check_box(box, dataset.shape);
  require(!layout.is_sorted() || (axes.size() == 1 && layout.split_fields &&
                                  layout.region == dataset.whole() && layout.outdated.empty()),
          "it is sorted, but not a whole table");
}

void Step::decode(std::string_view message) {
  auto stored = wire::decode<pb::Step<StoredArray, wire::Skipped>>(message);
  StoredArray& array = stored.dataset;
  *this = {array.source.key(), array.fingerprint(), stored.first, array.stored_bytes,
           std::move(array.undefined)};
}

void ListedReplica::decode(std::string_view message) {
  using wire::Skipped;
  using Outline = pb::Manifest<pb::Dataset<Dims, Skipped, Skipped, Skipped, Skipped, Skipped>,
                               pb::Layout<Dims, Skipped>, Skipped, Skipped, Skipped, pb::Box<Dims>>;
  const auto outline = wire::decode<Outline>(message);
  *this = {outline.dataset.address, !outline.layout.sort_by.empty(),
           !outline.covered_region.size.empty() || outline.supplements != 0, std::string(message)};
}

Source decode_source(std::string_view message) { return wire::decode<Source>(message); }
Dataset decode_dataset(std::string_view message) { return wire::decode<Dataset>(message); }
Striping decode_striping(std::string_view message) { return wire::decode<Striping>(message); }
Manifest decode_manifest(std::string_view message) { return wire::decode<Manifest>(message); }
Route decode_route(std::string_view message) { return wire::decode<Route>(message); }

Layout decode_layout(std::string_view message, const Dataset& dataset) {
  auto layout = wire::decode<Layout>(message);
  complete_layout(layout, dataset);
  return layout;
}

Pattern decode_pattern(std::string_view message, const Dataset& dataset) {
  auto pattern = wire::decode<Pattern>(message);
  for (const double amount : {pattern.pieces, pattern.reads, pattern.visitors, pattern.declined,
                              pattern.declined_seconds, pattern.ranks_per_core})
    check_amount(amount);
  for (const Pattern::Axis& axis : pattern.axes) check_axis(axis);
  require(pattern.axes.size() == dataset.shape.size(), "a pattern has the wrong rank");
  check_box(pattern.bounds(), dataset.shape);
  pattern.processes = std::max<uint64_t>(1, pattern.processes);
  pattern.members = std::min(pattern.members, dataset.element_bytes);
  pattern.member_bytes = std::min(pattern.member_bytes, dataset.element_bytes);
  return pattern;
}

}  // namespace sds
