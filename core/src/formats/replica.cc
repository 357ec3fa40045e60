#include "core/src/formats/replica.h"

#include "core/src/formats/index.h"
#include "core/src/formats/seal.h"
#include "core/src/os/file.h"

namespace sds {

namespace {

SortFields sort_fields_of(const Dataset& table) {
  const Field row_number{table.element_bytes,
                         table.shape[0] > UINT32_MAX ? sizeof(uint64_t) : sizeof(uint32_t)};
  return {row_number, {row_number.offset + row_number.bytes, sizeof(uint16_t)}};
}

std::vector<Field> fields_of(const Dataset& dataset, const Layout& layout) {
  std::vector<Field> fields;
  uint64_t end = 0;
  const auto cut_at = [&](uint64_t offset) {
    if (offset > end) fields.push_back({end, offset - end});
    end = offset;
  };
  for (size_t i = 0; layout.split_fields && i < dataset.members.size(); ++i) {
    cut_at(dataset.members[i].offset);
    cut_at(end + dataset.members[i].bytes);
  }
  cut_at(dataset.element_bytes);
  if (layout.is_sorted())
    fields.insert(fields.end(), {sort_fields_of(dataset).row_number, sort_fields_of(dataset).bucket});
  return fields;
}

}  // namespace

Replica::Replica(std::string folder, Manifest described)
    : Tiling(described.layout, described.dataset.element_bytes,
             fields_of(described.dataset, described.layout)),
      folder(std::move(folder)),
      contents(contents_of(described.dataset, std::move(described.steps))),
      manifest(std::move(described)) {}

SortFields Replica::sort_fields() const { return sort_fields_of(manifest.dataset); }

Placement Replica::placement(uint64_t tile_cache_bytes) const {
  Placement result{manifest.dataset, &manifest.layout, manifest.striping, tile_cache_bytes};
  if (manifest.layout.codec != pb::Codec::NONE && !manifest.subfile_ends.empty()) {
    const double bytes = static_cast<double>(product(manifest.layout.region.size)) *
                         (fields.back().offset + fields.back().bytes);
    result.compression = {manifest.subfile_ends.back() / bytes, manifest.decode_seconds_per_byte};
  }
  return result;
}

Replica Replica::open(const std::string& folder) { return {folder, decode_manifest(read_manifest(folder))}; }

std::string read_manifest(const std::string& folder) {
  const std::string stored = read_small_file(folder + "/" + kManifestName);
  std::string_view rest = stored;
  try {
    const std::string_view message = unseal(Format::kManifest, rest);
    if (!rest.empty()) throw Damaged("it has grown");
    return std::string(message);
  } catch (const Damaged& damage) {
    throw Damaged(std::string("the manifest is damaged: ") + damage.what());
  }
}

}  // namespace sds
