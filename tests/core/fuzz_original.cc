// fuzz_original FILE ARRAYS ROUNDS SEED
//
// Mutates one of the blocks that reading an array of an HDF5 file touches, and mends the block's checksum. A
// mutant may be refused or read, but must not trip a sanitizer. ARRAYS describes the arrays, one on each
// line. Prints for each how many mutants were accepted and refused, and how many were accepted after mending.
#include <fcntl.h>

#include <cstdio>
#include <cstring>
#include <fstream>
#include <random>
#include <set>
#include <sstream>

#include "core/src/kernels/hdf5_checksums.h"
#include "core/src/original/source_store.h"
#include "core/src/os/env.h"

namespace {

using namespace sds;

std::mt19937_64 random_bits;

uint64_t below(uint64_t limit) { return random_bits() % limit; }

// Serves every read from memory.
struct FileInMemory final : Env {
  ssize_t pread(int /*descriptor*/, void* to, size_t wanted, uint64_t offset) override {
    if (offset >= bytes.size()) return 0;
    const size_t count = bytes.copy(static_cast<char*>(to), wanted, offset);
    touched.emplace(offset, count);
    return static_cast<ssize_t>(count);
  }

  std::string bytes;
  std::set<std::pair<uint64_t, uint64_t>> touched;
};

// Its length comes first.
template <class List>
List take_list(std::istream& words) {
  List list;
  size_t count = 0;
  words >> count;
  for (uint64_t value = 0; count-- > 0 && words >> value;) list.push_back(value);
  return list;
}

Array parse_array(const std::string& line, uint64_t file_bytes) {
  std::istringstream words(line);
  Array array{};
  const auto storage = std::make_shared<ArrayStorage>();
  array.source.size = file_bytes;
  words >> array.address >> array.element_bytes;
  array.shape = take_list<Dims>(words);
  array.chunk = take_list<Dims>(words);
  array.max_shape = take_list<Dims>(words);
  for (uint64_t number = 0; words >> number;) {
    array.filters.push_back(number);
    storage->filters.push_back({number, take_list<std::vector<uint32_t>>(words)});
  }
  storage->fill_value.resize(array.element_bytes);
  array.storage = storage;
  return array;
}

// Reads every `step`th tile. Each buffer has the exact size, so that ASan sees any overrun.
void read_tiles(const Array& array, int descriptor, uint64_t step) {
  const File file = File::borrow(descriptor);
  const auto stored = std::make_shared<const StoredArray>(
      StoredArray{array, read_data_layout(file, array), std::make_shared<MetadataCache>(), 0});
  if (stored->layout.address == kNoAddress) return;
  read_storage(file, array, stored->layout);
  const Tiling tiling = tiling_of(array, 4096);
  SourceStore store(stored, tiling, File::borrow(descriptor));
  std::vector<uint64_t> numbers;
  for (uint64_t number = 0; number < tiling.tiles_per_field; number += step) numbers.push_back(number);
  std::vector<StoredTile> tiles;
  store.locate(numbers, tiles);
  static Decoder decoder;
  for (const StoredTile& tile : tiles) {
    std::vector<std::byte> packed(tile.length);
    std::vector<std::byte> decoded(tile.bytes);
    if (!packed.empty()) file.read(tile.offset, packed.data(), packed.size());
    store.decode(tile, packed.data(), decoded.data(), decoder);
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

void fuzz(FileInMemory& file, const Array& array, int descriptor, int rounds) {
  const uint64_t step = (tiling_of(array, 4096).tiles_per_field / 12) | 1;
  file.touched.clear();
  read_tiles(array, descriptor, step);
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
      read_tiles(array, descriptor, step);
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
  const int descriptor = open(argv[1], O_RDONLY);
  random_bits.seed(std::stoull(argv[4]));
  Env::replace(&file);
  std::ifstream arrays(argv[2]);
  for (std::string line; std::getline(arrays, line);)
    fuzz(file, parse_array(line, file.bytes.size()), descriptor, std::stoi(argv[3]));
  Env::replace(nullptr);
}
