#include "core/src/replica.h"

#include "core/src/file.h"
#include "core/src/index.h"
#include "core/src/seal.h"

namespace sds {

Replica::Replica(std::string folder, Manifest manifest)
    : folder(std::move(folder)),
      manifest(std::move(manifest)),
      grid(this->manifest.layout, this->manifest.dataset.element_bytes) {}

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
