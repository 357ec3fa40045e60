// fuzz_parsers REPLICA ROUTE ROUNDS SEED
//
// Mutates a route and a replica's manifest and index, and then mends their checksums, so that the damage
// reaches the code behind those. A mutant may be refused or read, but must not trip a sanitizer.
#include <cstdio>
#include <cstring>
#include <fstream>
#include <random>

#include "core/src/codecs/encoder.h"
#include "core/src/formats/seal.h"
#include "core/src/tiles/row_finder.h"

namespace {

using namespace sds;

std::mt19937_64 random_bits;

uint64_t below(uint64_t limit) { return random_bits() % limit; }

std::string mutated(std::string bytes) {
  for (uint64_t edits = 1 + below(3); edits > 0 && !bytes.empty(); --edits) {
    const size_t at = below(bytes.size());
    const uint64_t kind = below(10);
    if (kind < 4) bytes[at] = static_cast<char>(below(kind == 0 ? 4 : 256));
    if (kind == 4 || kind == 5) bytes[at] = static_cast<char>(bytes[at] ^ 1 << below(8));
    if (kind == 6) bytes.erase(at, 1 + below(8));
    if (kind == 7) bytes.insert(at, bytes.substr(below(bytes.size()), below(16)));
    if (kind == 8) bytes.replace(at, 9, 9, '\xff');
    if (kind == 9) bytes.resize(at);
  }
  return bytes;
}

Selection some_selection(const Box& region) {
  Slab slab;
  for (size_t a = 0; a < region.size.size(); ++a) {
    const uint64_t skipped = below(region.size[a]);
    const uint64_t stride = 1 + below(3);
    const uint64_t most = std::min<uint64_t>((region.size[a] - skipped - 1) / stride + 1, a < 3 ? 6 : 1);
    slab.push_back(Range::hyperslab(region.start[a] + skipped, stride, 1 + below(most), 1));
  }
  return Selection(slab);
}

void use(const std::string& folder, const Manifest& manifest, const Route& route) {
  const Selection selection = some_selection(manifest.layout.region);
  const StoredArray dataset{manifest.dataset};
  dataset.has_undefined_in(selection.bounds());
  for (const Layout* layout : {&manifest.layout, static_cast<const Layout*>(nullptr)}) {
    predict(route.coefficients,
            read_cost({dataset, layout, route.striping, 1 << 20}, Access::of(selection)).features);
  }
  if (dataset.element_bytes > 4096 || product(manifest.layout.tile) > 1 << 20) return;
  std::vector<std::byte> result(selection.elements() * dataset.element_bytes);
  Pipeline reader;
  reader.cache().set_limit(route.tile_cache_bytes);
  const Replica replica(folder, manifest);
  const Target whole = Target::whole(dataset.element_bytes);
  reader.read(replica, selection, {&whole, 1}, result.data());
  if (manifest.layout.is_sorted()) RowFinder().find(reader, replica, {below(dataset.shape[0])}, 1e5);
}

// Every solver and predictor, on a mutant of what the encoder made.
void decode_mutant() {
  Dims size;
  for (uint64_t rank = 1 + below(3); rank > 0; --rank) size.push_back(1 + below(14));
  const Lanes lanes(size, source_order(size.size()), 1 + below(16));
  std::vector<std::byte> tile(lanes.bytes());
  for (std::byte& byte : tile) byte = static_cast<std::byte>(below(3) == 0);
  Encoding encoding = Encoding::of(random_bits());
  encoding.storage = TileForm::kEncoded;
  static Encoder encoder;
  std::vector<std::byte> stored;
  encoder.encode(encoding, lanes, tile.data(), stored);
  const std::string mutant = mutated({reinterpret_cast<const char*>(stored.data()), stored.size()});
  Decoder().decode(encoding, std::as_bytes(std::span(mutant)), lanes, tile.data());
}

void write_index(const std::string& folder, std::string index, uint64_t replica) {
  for (size_t at = 0; at + sizeof(IndexRecord) <= index.size(); at += sizeof(IndexRecord)) {
    IndexRecord record{};
    std::memcpy(&record, &index[at], sizeof record);
    record.record_checksum = record.expected_checksum(replica);
    std::memcpy(&index[at], &record, sizeof record);
  }
  std::ofstream(folder + "/index", std::ios::binary) << index;
}

}  // namespace

int main(int /*argc*/, char** argv) {
  const std::string folder = argv[1];
  const std::string sealed_route = read_small_file(argv[2]);
  random_bits.seed(std::stoull(argv[4]));
  std::string_view rest = sealed_route;
  const std::string route_message(unseal(Format::kRoute, rest));
  const Route route = decode_route(route_message);
  const std::string manifest_message = read_manifest(folder);
  const Manifest manifest = decode_manifest(manifest_message);
  const std::string index = read_small_file(folder + "/index");

  int accepted = 0;
  int refused = 0;
  for (int round = 0, rounds = std::stoi(argv[3]); round < rounds; ++round) {
    try {
      if (round >= rounds - rounds / 10) {
        write_index(folder, mutated(index), manifest.id);
        use(folder, manifest, route);
      } else if (round % 4 == 3) {
        decode_mutant();
      } else if (round % 3 == 0) {
        use(folder, decode_manifest(mutated(manifest_message)), route);
      } else if (round % 3 == 1) {
        const Route mutant = decode_route(mutated(route_message));
        for (const ListedReplica& entry : mutant.replicas)
          use(folder, decode_manifest(entry.manifest), mutant);
      } else {
        const std::string mutant = mutated(sealed_route);
        std::string_view bytes = mutant;
        if (!is_unfinished(Format::kRoute, bytes)) decode_route(unseal(Format::kRoute, bytes));
      }
      ++accepted;
    } catch (const Damaged&) {
      ++refused;
    } catch (const std::system_error&) {
      ++refused;
    }
  }
  std::printf("%d %d\n", accepted, refused);
}
