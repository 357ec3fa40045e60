#include "core/src/replica.h"

#include "core/src/file.h"
#include "core/src/index.h"
#include "core/src/seal.h"

namespace sds {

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
  if (layout.sorted) {
    cut_at(end + (dataset.shape[0] > UINT32_MAX ? sizeof(uint64_t) : sizeof(uint32_t)));
    cut_at(end + sizeof(uint16_t));
  }
  return fields;
}

Replica::Replica(std::string folder, Manifest manifest)
    : folder(std::move(folder)),
      manifest(std::move(manifest)),
      grid(this->manifest.layout, this->manifest.dataset.element_bytes),
      tiles_per_field(grid.tile_count()),
      fields(fields_of(this->manifest.dataset, this->manifest.layout)) {}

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
