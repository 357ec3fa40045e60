#include "core/src/messages.h"

#include <cmath>
#include <protozero/pbf_message.hpp>

#include "core/src/file.h"

namespace sds {
namespace {

using protozero::pbf_wire_type;

void require(bool condition, const char* complaint) {
  if (!condition) throw Damaged(complaint);
}

// The current field of a message. protozero only asserts the wire type; this checks it.
class WireField {
 public:
  explicit WireField(protozero::pbf_reader& reader) : reader_(reader) {}

  uint64_t integer() { return as(pbf_wire_type::varint).get_uint64(); }
  uint64_t fixed() { return as(pbf_wire_type::fixed64).get_fixed64(); }
  double amount() { return checked(as(pbf_wire_type::fixed64).get_double()); }
  std::string_view bytes() {
    const auto view = as(pbf_wire_type::length_delimited).get_view();
    return {view.data(), view.size()};
  }
  void append_to(Dims& dims) {
    for (uint64_t value : as(pbf_wire_type::length_delimited).get_packed_uint64()) {
      require(dims.size() < kMaxRank, "it has too many axes");
      dims.push_back(value);
    }
  }
  void append_sums_to(std::vector<uint64_t>& sums) {
    for (uint64_t value : as(pbf_wire_type::length_delimited).get_packed_uint64()) {
      const uint64_t before = sums.empty() ? 0 : sums.back();
      require(value <= kMaxDatasetBytes - before, "its parts are too large");
      sums.push_back(before + value);
    }
  }
  void append_fixed_to(std::vector<uint64_t>& values) {
    for (uint64_t value : as(pbf_wire_type::length_delimited).get_packed_fixed64()) values.push_back(value);
  }
  // Coefficients of features from a later release are left out.
  void read_into(Features& features) {
    size_t index = 0;
    for (double value : as(pbf_wire_type::length_delimited).get_packed_double()) {
      if (index < features.values.size()) features.values[index++] = checked(value);
    }
  }
  void skip() { reader_.skip(); }

 private:
  static double checked(double value) {
    require(std::isfinite(value) && value >= 0, "it has a negative or infinite amount");
    return value;
  }
  protozero::pbf_reader& as(pbf_wire_type type) {
    require(reader_.wire_type() == type, "it has a field of the wrong type");
    return reader_;
  }

  protozero::pbf_reader& reader_;
};

template <class Tag, class Visit>
void for_each_field(std::string_view message, const Visit& visit) {
  try {
    protozero::pbf_reader reader(message.data(), message.size());
    while (reader.next()) visit(Tag{reader.tag()}, WireField(reader));
  } catch (const protozero::exception&) {
    throw Damaged("it is not a valid message");
  }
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

Box decode_box(std::string_view message) {
  Box box;
  for_each_field<pb::Box>(message, [&](pb::Box tag, WireField field) {
    if (tag == pb::Box::start) return field.append_to(box.start);
    if (tag == pb::Box::size) return field.append_to(box.size);
    field.skip();
  });
  return box;
}

// Finds one field of a message, for where the rest is not needed.
template <class Tag, class Read>
void with_field(std::string_view message, Tag wanted, const Read& read) {
  for_each_field<Tag>(message, [&](Tag tag, WireField field) { tag == wanted ? read(field) : field.skip(); });
}

uint64_t address_in(std::string_view manifest) {
  uint64_t address = 0;
  with_field(manifest, pb::Manifest::dataset, [&](WireField dataset) {
    with_field(dataset.bytes(), pb::Dataset::address, [&](WireField field) { address = field.integer(); });
  });
  return address;
}

bool is_sorted(std::string_view manifest) {
  bool sorted = false;
  with_field(manifest, pb::Manifest::layout, [&](WireField layout) {
    with_field(layout.bytes(), pb::Layout::sort_by,
               [&](WireField field) { sorted = !field.bytes().empty(); });
  });
  return sorted;
}

Step decode_step(std::string_view message) {
  Step step;
  with_field(message, pb::Step::first, [&](WireField field) { step.first = field.integer(); });
  with_field(message, pb::Step::dataset, [&](WireField field) {
    Dataset dataset = decode_dataset(field.bytes());
    step = {dataset.source.key(), dataset.fingerprint(), step.first, dataset.stored_bytes,
            std::move(dataset.undefined)};
  });
  return step;
}

Member decode_member(std::string_view message) {
  Member member;
  for_each_field<pb::Member>(message, [&](pb::Member tag, WireField field) {
    // clang-format off
    switch (tag) {
      case pb::Member::name: member.name = field.bytes(); break;
      case pb::Member::offset: member.offset = field.integer(); break;
      case pb::Member::bytes: member.bytes = field.integer(); break;
      case pb::Member::address: member.address = field.integer(); break;
      default: field.skip();
    }
    // clang-format on
  });
  return member;
}

void check_members(const Dataset& dataset) {
  uint64_t end = 0;
  for (const Member& member : dataset.members) {
    require(end <= member.offset && member.offset <= dataset.element_bytes &&
                member.bytes <= dataset.element_bytes - member.offset,
            "its members overlap or lie outside the record");
    end = member.offset + member.bytes;
  }
}

Pattern::Axis decode_axis(std::string_view message) {
  Pattern::Axis axis;
  for_each_field<pb::Axis>(message, [&](pb::Axis tag, WireField field) {
    // clang-format off
    switch (tag) {
      case pb::Axis::length: axis.length = field.integer(); break;
      case pb::Axis::stride: axis.stride = field.integer(); break;
      case pb::Axis::block: axis.block = field.integer(); break;
      case pb::Axis::low: axis.low = field.integer(); break;
      case pb::Axis::high: axis.high = field.integer(); break;
      case pb::Axis::alignment: axis.alignment = field.integer(); break;
      case pb::Axis::steps: axis.steps = field.amount(); break;
      case pb::Axis::step: axis.step = field.integer(); break;
      default: field.skip();
    }
    // clang-format on
  });
  require(axis.length > 0 && axis.block > 0 && axis.block <= axis.stride && axis.low < axis.high &&
              static_cast<double>(axis.length / axis.block) * axis.stride < 0x1p63 &&  // NOLINT: whole blocks
              axis.length <= axis.high - axis.low &&
              Range{0, axis.length, axis.stride, axis.block, 0}.span() <= axis.high - axis.low,
          "a pattern does not fit its bounds");
  return axis;
}

}  // namespace

Source decode_source(std::string_view message) {
  Source source;
  for_each_field<pb::Source>(message, [&](pb::Source tag, WireField field) {
    // clang-format off
    switch (tag) {
      case pb::Source::path: source.path = field.bytes(); break;
      case pb::Source::inode: source.inode = field.integer(); break;
      case pb::Source::size: source.size = field.integer(); break;
      case pb::Source::mtime_ns: source.mtime_ns = field.integer(); break;
      case pb::Source::ctime_ns: source.ctime_ns = field.integer(); break;
      default: field.skip();
    }
    // clang-format on
  });
  return source;
}

Dataset decode_dataset(std::string_view message) {
  Dataset dataset;
  std::vector<std::string_view> undefined;
  for_each_field<pb::Dataset>(message, [&](pb::Dataset tag, WireField field) {
    // clang-format off
    switch (tag) {
      case pb::Dataset::source: dataset.source = decode_source(field.bytes()); break;
      case pb::Dataset::address: dataset.address = field.integer(); break;
      case pb::Dataset::name: dataset.name = field.bytes(); break;
      case pb::Dataset::shape: field.append_to(dataset.shape); break;
      case pb::Dataset::element_bytes: dataset.element_bytes = field.integer(); break;
      case pb::Dataset::chunk: field.append_to(dataset.chunk); break;
      case pb::Dataset::filters: field.append_to(dataset.filters); break;
      case pb::Dataset::stored_bytes: dataset.stored_bytes = field.integer(); break;
      case pb::Dataset::chunk_cache_bytes: dataset.chunk_cache_bytes = field.integer(); break;
      case pb::Dataset::undefined: undefined.push_back(field.bytes()); break;
      case pb::Dataset::unallocated: dataset.unallocated = field.integer() != 0; break;
      case pb::Dataset::members: dataset.members.push_back(decode_member(field.bytes())); break;
      case pb::Dataset::group: dataset.group = field.integer() != 0; break;
      case pb::Dataset::decode_factor: dataset.decode_factor = field.amount(); break;
      default: field.skip();
    }
    // clang-format on
  });
  require(!dataset.shape.empty() && fits(dataset.shape, dataset.element_bytes, kMaxDatasetBytes),
          "its dataset has an impossible shape");
  require(dataset.chunk.empty() || (dataset.chunk.size() == dataset.shape.size() &&
                                    fits(dataset.chunk, dataset.element_bytes, kMaxDatasetBytes)),
          "its dataset has impossible chunks");
  check_members(dataset);
  for (std::string_view encoded : undefined) {
    const Box box = decode_box(encoded);
    check_box(box, dataset.shape);
    dataset.undefined.insert(dataset.undefined.end(), box.start.begin(), box.start.end());
    dataset.undefined.insert(dataset.undefined.end(), box.size.begin(), box.size.end());
  }
  return dataset;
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
  require(!layout.sorted || (axes.size() == 1 && layout.split_fields && layout.region == dataset.whole()),
          "it is sorted, but not a whole table");
}

Layout decode_layout(std::string_view message, const Dataset& dataset) {
  Layout layout;
  layout.region = dataset.whole();
  for_each_field<pb::Layout>(message, [&](pb::Layout tag, WireField field) {
    // clang-format off
    switch (tag) {
      case pb::Layout::order: field.append_to(layout.order); break;
      case pb::Layout::tile: field.append_to(layout.tile); break;
      case pb::Layout::tile_order: layout.tile_order = static_cast<pb::TileOrder>(field.integer()); break;
      case pb::Layout::split_fields: layout.split_fields = field.integer() != 0; break;
      case pb::Layout::codec: layout.codec = static_cast<pb::Codec>(field.integer()); break;
      case pb::Layout::sort_by: layout.sorted = !field.bytes().empty(); break;
      case pb::Layout::region: layout.region = decode_box(field.bytes()); break;
      default: throw Damaged("its layout is from a later release");  // skipping it would give wrong bytes
    }
    // clang-format on
  });
  check_layout(layout, dataset);
  return layout;
}

Pattern decode_pattern(std::string_view message, const Dataset& dataset) {
  Pattern pattern;
  for_each_field<pb::Pattern>(message, [&](pb::Pattern tag, WireField field) {
    // clang-format off
    switch (tag) {
      case pb::Pattern::axes: pattern.axes.push_back(decode_axis(field.bytes())); break;
      case pb::Pattern::pieces: pattern.pieces = field.amount(); break;
      case pb::Pattern::reads: pattern.reads = field.amount(); break;
      case pb::Pattern::visitors: pattern.visitors = field.amount(); break;
      case pb::Pattern::processes: pattern.processes = std::max<uint64_t>(1, field.integer()); break;
      case pb::Pattern::members: pattern.members.count = std::min(field.integer(), dataset.element_bytes); break;
      case pb::Pattern::member_bytes: pattern.members.bytes = std::min(field.integer(), dataset.element_bytes); break;
      case pb::Pattern::collective: pattern.collective = field.integer() != 0; break;
      default: field.skip();  // the cost does not depend on the rest
    }
    // clang-format on
  });
  require(pattern.axes.size() == dataset.shape.size(), "a pattern has the wrong rank");
  check_box(pattern.bounds(), dataset.shape);
  return pattern;
}

Striping decode_striping(std::string_view message) {
  Striping striping;
  for_each_field<pb::Striping>(message, [&](pb::Striping tag, WireField field) {
    if (tag == pb::Striping::count) {
      striping.count = std::clamp<uint64_t>(field.integer(), 1, 1 << 20);
    } else if (tag == pb::Striping::bytes) {
      striping.bytes = std::clamp<uint64_t>(field.integer(), kRowBytes, uint64_t{1} << 40);
    } else {
      field.skip();
    }
  });
  return striping;
}

Manifest decode_manifest(std::string_view message) {
  Manifest manifest;
  std::string_view dataset;
  std::string_view layout;
  for_each_field<pb::Manifest>(message, [&](pb::Manifest tag, WireField field) {
    // clang-format off
    switch (tag) {
      case pb::Manifest::id: manifest.id = field.fixed(); break;
      case pb::Manifest::dataset: dataset = field.bytes(); break;
      case pb::Manifest::layout: layout = field.bytes(); break;
      case pb::Manifest::subfile_bytes: field.append_sums_to(manifest.subfile_ends); break;
      case pb::Manifest::bucket_rows: field.append_sums_to(manifest.bucket_ends); break;
      case pb::Manifest::decode_seconds_per_byte: manifest.decode_seconds_per_byte = field.amount(); break;
      case pb::Manifest::steps: manifest.steps.push_back(decode_step(field.bytes())); break;
      case pb::Manifest::striping: manifest.striping = decode_striping(field.bytes()); break;
      default: field.skip();
    }
    // clang-format on
  });
  manifest.dataset = decode_dataset(dataset);
  manifest.layout = decode_layout(layout, manifest.dataset);
  std::sort(manifest.steps.begin(), manifest.steps.end(),
            [](auto& a, auto& b) { return a.source_key < b.source_key; });
  manifest.steps.shrink_to_fit();
  return manifest;
}

std::span<const Step> Manifest::steps_of(uint64_t source_key) const {
  const auto before = [&](const Step& step) { return step.source_key < source_key; };
  const auto first = std::partition_point(steps.begin(), steps.end(), before);
  return {first,
          std::partition_point(first, steps.end(), [&](auto& s) { return s.source_key == source_key; })};
}

Route decode_route(std::string_view message) {
  Route route;
  for_each_field<pb::Route>(message, [&](pb::Route tag, WireField field) {
    switch (tag) {
      case pb::Route::source:
        route.source = decode_source(field.bytes());
        break;
      case pb::Route::replicas: {
        const std::string_view manifest = field.bytes();
        route.replicas.push_back({address_in(manifest), is_sorted(manifest), std::string(manifest)});
        break;
      }
      case pb::Route::merged:
        field.append_fixed_to(route.merged);
        break;
      case pb::Route::merged_addresses:
        field.append_fixed_to(route.merged_addresses);
        break;
      case pb::Route::model:
        with_field(field.bytes(), pb::Model::coefficients,
                   [&](WireField f) { f.read_into(route.coefficients); });
        break;
      case pb::Route::striping:
        route.striping = decode_striping(field.bytes());
        break;
      case pb::Route::tile_cache_bytes:
        route.tile_cache_bytes = field.integer();
        break;
      default:
        field.skip();
    }
  });
  return route;
}

}  // namespace sds
