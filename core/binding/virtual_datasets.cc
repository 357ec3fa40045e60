// The engine's rules for virtual datasets, applied to the whole of one that the server is to replicate.
#include <nanobind/stl/function.h>
#include <nanobind/stl/tuple.h>

#include <map>

#include "core/binding/common.h"
#include "core/src/formats/wire.h"
#include "core/src/virtual/mapped_files.h"
#include "core/src/virtual/mapping.h"

namespace sds {
namespace {

using Declared = std::tuple<nb::bytes, nb::bytes, Hyperslab, Hyperslab>;
using DescribeMapped = std::function<nb::bytes(nb::bytes path, nb::bytes name)>;

nb::bytes complete_virtual(const nb::bytes& encoded, const std::vector<Declared>& given,
                           const nb::bytes& prefix, bool has_fill_value, const DescribeMapped& describe) {
  Dataset whole = decode_dataset(view(encoded));
  std::vector<DeclaredMapping> declared;
  declared.reserve(given.size());
  for (const auto& [file, dataset, target, source] : given)
    declared.push_back({std::string(view(file)), std::string(view(dataset)), target, source});
  const std::vector<Mapping> mappings = expand(declared, whole.shape);
  require(!mappings.empty(),
          "it has no mappings, more than 16,384, or one that ends within a numbered source");

  auto& mapped = whole.mapped;
  const std::string own_folder = Path(whole.source.path).parent_path();
  if (mapped.folders.empty())
    mapped.folders =
        search_folders(std::string(view(prefix)), {&own_folder, 1}, std::filesystem::current_path());
  std::map<std::string, std::string> paths;
  for (const Mapping& mapping : mappings) paths[mapping.file];
  paths.erase(".");
  for (const auto& [name, path] : paths) mapped.names.push_back(name);
  const MappedFiles files(mapped.names, mapped.folders);
  mapped.digest = files.digest();
  for (size_t i = 0; i < files.paths.size(); ++i) paths[mapped.names[i]] = files.paths[i];
  paths["."] = whole.source.path;

  std::vector<Slab> places;
  std::map<std::string, Source> sources;
  for (const Mapping& mapping : mappings) {
    require(!paths[mapping.file].empty() || !mapping.numbered, "one of its numbered sources is missing");
    if (paths[mapping.file].empty()) continue;
    const Dataset behind =
        decode_dataset(view(describe(bytes_of(paths[mapping.file]), bytes_of(mapping.dataset))));
    const std::optional<Transfer> slabs = mapping.slabs_for(behind.shape);
    if (!slabs)
      throw std::invalid_argument("one of the datasets that it maps has another shape than it declares");
    if (places.empty()) take_chunks_from(behind, whole);
    places.push_back(slabs->place);
    whole.stored_bytes += 1.0 * behind.stored_bytes * elements_in(slabs->place) / product(behind.shape);
    if (sources.emplace(behind.source.path, behind.source).second) mapped.sources.push_back(behind.source);
  }
  const char* ambiguity = Filling(places, whole.shape).ambiguity(mappings.size(), has_fill_value);
  require(ambiguity == nullptr, ambiguity);
  return bytes_of(wire::encode(whole));
}

}  // namespace

void bind_virtual_datasets(nb::module_& m) {
  m.def("complete_virtual", &complete_virtual, "dataset"_a, "mappings"_a, "prefix"_a, "has_fill_value"_a,
        "describe"_a,
        "Adds the files, and the chunks of the first. A mapping is a file, a dataset, a target and a source, "
        "which is empty for all. ValueError says why a copy would not be all that HDF5 can give.");
  m.def(
      "mapped_digest",
      [](const nb::bytes& encoded) {
        const auto mapped = wire::decode<pb::Mapped<Source>>(view(encoded));
        return MappedFiles(mapped.names, mapped.folders).digest();
      },
      "mapped"_a, "Of the files that now have its names.");
}

}  // namespace sds
