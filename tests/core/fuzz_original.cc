// fuzz_original FILE ARRAYS ROUNDS SEED
//
// Mutates one of the blocks that reading an array of a file touches, and mends the block's checksum. A
// mutant may be refused or read, but must not trip a sanitizer. ARRAYS holds a Datasets message, or
// nothing if a parser lists them. Prints for each how many mutants were accepted and refused, and how many
// were accepted after mending.
#include <cstdio>
#include <cstring>
#include <fstream>
#include <functional>
#include <random>
#include <set>
#include <sstream>

#include "core/src/formats/wire.h"
#include "core/src/original/source_store.h"
#include "core/src/parsers/hdf5/metadata.h"

namespace {

using namespace sds;

std::mt19937_64 random_bits;

uint64_t below(uint64_t limit) { return random_bits() % limit; }

struct FileInMemory final : Storage {
  void read(uint64_t offset, std::byte* to, size_t wanted) const override {
    if (offset > bytes.size() || wanted > bytes.size() - offset) throw Damaged("it ends first");
    touched.emplace(offset, bytes.copy(reinterpret_cast<char*>(to), wanted, offset));
  }
  void start_reading(uint64_t /*offset*/, uint64_t /*bytes*/) const override {}
  bool reads_ahead() const override { return false; }
  Version version() const override { return {{{.size = bytes.size()}}}; }
  bool expose_writes(Waiting /*waiting*/) const override { return false; }

  std::string bytes;
  mutable std::set<std::pair<uint64_t, uint64_t>> touched;
};

// Reads every `step`th tile. Each buffer has the exact size, so that ASan sees any overrun.
void read_tiles(const StoredArray& array, const Storage& file, uint64_t step) {
  const auto stored = std::make_shared<const IndexedArray>(array, file);
  if (!stored->index) return;
  stored->index->encoding(file);
  const Tiling tiling = tiling_of(array, 4096);
  SourceStore store(stored, tiling, file);
  std::vector<uint64_t> numbers;
  for (uint64_t number = 0; number < tiling.tiles_per_field; number += step) numbers.push_back(number);
  std::vector<StoredTile> tiles;
  store.locate(numbers, tiles);
  static Decoder decoder;
  for (const StoredTile& tile : tiles) {
    std::vector<std::byte> packed(tile.length);
    std::vector<std::byte> decoded(tile.bytes);
    if (!packed.empty()) file.read(tile.offset, packed.data(), packed.size());
    if (tile.element != nullptr) continue;
    if (stored->filters->has_blocks() && below(2) == 0) {
      Box element;
      for (const uint64_t side : array.chunk) element.start.push_back(below(side));
      element.size = Dims(array.chunk.size(), 1);
      store.decode_part(tile, packed.data(), decoded.data(), {&element, 1}, decoder);
    } else {
      store.decode(tile, packed.data(), decoded.data(), decoder);
    }
  }
}

// Whether that changed it.
bool mend_checksum(std::span<char> block) {
  if (block.size() <= sizeof(uint32_t)) return false;
  const std::span<char> data = block.first(block.size() - sizeof(uint32_t));
  const uint32_t checksum = lookup3(std::as_bytes(data));
  const bool wrong = std::memcmp(data.data() + data.size(), &checksum, sizeof checksum) != 0;
  std::memcpy(data.data() + data.size(), &checksum, sizeof checksum);
  return wrong;
}

// Most fields that steer a parser are near the front.
void mutate(std::span<char> block) {
  for (uint64_t edits = 1 + below(3); edits > 0; --edits) {
    const size_t at = below(below(2) == 0 ? block.size() : std::min<size_t>(block.size(), 32));
    const uint64_t kind = below(6);
    if (kind < 2) block[at] = static_cast<char>(below(kind == 0 ? 4 : 256));
    if (kind == 2 || kind == 3) block[at] = static_cast<char>(block[at] ^ 1 << below(8));
    if (kind > 3) std::memset(&block[at], kind == 4 ? 0 : 0xff, std::min(1 + below(8), block.size() - at));
  }
}

void fuzz(FileInMemory& file, int rounds, const std::function<void()>& read) {
  file.touched.clear();
  read();
  const std::vector blocks(file.touched.begin(), file.touched.end());
  int accepted = 0;
  int mended = 0;
  for (int round = 0; round < rounds; ++round) {
    const auto [offset, bytes] = blocks[below(blocks.size())];
    const std::string before = file.bytes.substr(offset, bytes);
    std::string copy = before;
    const bool has_checksum = bytes > sizeof(uint32_t) && !mend_checksum(copy);
    const std::span block(&file.bytes[offset], bytes);
    mutate(block);
    const bool was_mended = has_checksum && mend_checksum(block);
    try {
      read();
      ++accepted;
      mended += was_mended ? 1 : 0;
    } catch (const Damaged&) {  // counted as the rest
    }
    before.copy(block.data(), bytes);
    file.touched.clear();
  }
  std::printf("%d %d %d\n", accepted, rounds - accepted, mended);
}

}  // namespace

int main(int /*argc*/, char** argv) {
  FileInMemory file;
  file.bytes = (std::ostringstream() << std::ifstream(argv[1], std::ios::binary).rdbuf()).str();
  random_bits.seed(std::stoull(argv[4]));
  const auto read_array = [&](const StoredArray& array) {
    read_tiles(array, file, (tiling_of(array, 4096).tiles_per_field / 12) | 1);
  };
  const std::string listed = read_small_file(argv[2]);
  for (const std::string& encoded : wire::decode<pb::Datasets>(listed).encoded)
    fuzz(file, std::stoi(argv[3]), [&] { read_array({decode_dataset(encoded)}); });
  if (!listed.empty()) return 0;
  fuzz(file, std::stoi(argv[3]), [&] {
    std::optional<std::vector<Dataset>> found;
    Registered<Parser>::find([&](auto& parser) {
      return parser.list != nullptr && (found = parser.list(file, file.version().source));
    });
    for (const Dataset& each : found.value_or(std::vector<Dataset>()))
      read_array({decode_dataset(wire::encode(each))});
  });
}
