// storage_conformance FOLDER
//
// Puts every kind of storage to the same checks, and prints the name of each that has passed. A new kind adds
// one entry to `kKinds`.
#include <fcntl.h>
#include <unistd.h>

#include <cstdio>
#include <filesystem>
#include <fstream>
#include <functional>
#include <random>
#include <thread>

#include "core/src/storage/named_file.h"
#include "tests/core/expect.h"

namespace {

using namespace sds;

// A file, and what a storage of it may refer to.
struct Specimen {
  Specimen(std::string path, size_t size) : path(std::move(path)), bytes(size, '\0') {
    std::generate(bytes.begin(), bytes.end(), std::mt19937(size));
    std::ofstream(this->path) << bytes;
    descriptor = open(this->path.c_str(), O_RDWR);
    const timespec long_ago[] = {{1, 0}, {1, 0}};  // so that any write moves them
    futimens(descriptor, long_ago);
    struct stat status {};
    fstat(descriptor, &status);
    source = Source::of(this->path, status);
  }
  ~Specimen() { close(descriptor); }

  std::string path;
  std::string bytes;
  int descriptor;
  Source source;
  PosixLocks locks;
};

using Opened = std::unique_ptr<Storage>;
using Open = Opened (*)(const Specimen&);

const std::pair<const char*, Open> kKinds[] = {
    {"LocalFile", [](const Specimen& s) -> Opened { return std::make_unique<LocalFile>(s.descriptor); }},
    {"LocalFile",
     [](const Specimen& s) -> Opened { return std::make_unique<LocalFile>(File::open(s.path)); }},
    {"NamedFile",
     [](const Specimen& s) -> Opened { return std::make_unique<NamedFile>(s.path, s.source, &s.locks); }},
};

// Nothing if it throws as a storage may.
std::optional<std::string> range_of(const Storage& storage, uint64_t offset, size_t bytes) {
  std::string found(bytes, '\0');
  try {
    storage.start_reading(offset, bytes);
    storage.read(offset, reinterpret_cast<std::byte*>(found.data()), bytes);
    return found;
  } catch (const Damaged&) {
  } catch (const Refused&) {
  } catch (const std::system_error&) {
  }
  return std::nullopt;
}

void check_ranges(const Specimen& specimen, const Storage& storage) {
  const std::string& all = specimen.bytes;
  std::vector<std::jthread> threads;
  for (int seed = 0; seed < 4; ++seed) {
    threads.emplace_back([&, seed] {
      std::mt19937 random(seed);
      for (int round = 0; round < 200; ++round) {
        const size_t offset = random() % (all.size() + 1);
        const size_t bytes = random() % (all.size() - offset + 1);
        EXPECT(range_of(storage, offset, bytes) == all.substr(offset, bytes));
      }
    });
  }
  threads.clear();
  EXPECT(range_of(storage, 0, all.size()) == all);
  EXPECT(!range_of(storage, 0, all.size() + 1) && !range_of(storage, uint64_t{1} << 40, 1));
  EXPECT(storage.holds(specimen.source) &&
         storage.expose_writes(Waiting::kAsLongAsItTakes) != storage.version().hides_writes);
}

// After a change, it either tells of it or still gives the version that it claims.
void check_change(const Specimen& specimen, const Storage& storage, bool is_in_place) {
  const auto found = range_of(storage, 0, specimen.bytes.size());
  EXPECT(!storage.holds(specimen.source) || (!is_in_place && found == specimen.bytes));
}

const std::pair<bool, void (*)(const Specimen&)> kChanges[] = {
    {true, [](const Specimen& s) { EXPECT(pwrite(s.descriptor, "new", 3, 5) == 3); }},
    {true, [](const Specimen& s) { EXPECT(pwrite(s.descriptor, "more", 4, s.bytes.size()) == 4); }},
    {true, [](const Specimen& s) { EXPECT(ftruncate(s.descriptor, 10) == 0); }},
    {false, [](const Specimen& s) { std::filesystem::remove(s.path); }},
    {false,
     [](const Specimen& s) {
       std::ofstream(s.path + ".new") << std::string(s.bytes.size(), 'x');
       std::filesystem::rename(s.path + ".new", s.path);
     }},
};

}  // namespace

int main(int /*argc*/, char** argv) {
  const std::string path = argv[1] + std::string("/specimen");
  for (const auto& [name, open] : kKinds) {
    for (const size_t size : {0, 1, 5000, 100'000}) {
      const Specimen specimen(path, size);
      check_ranges(specimen, *open(specimen));
    }
    for (const auto& [is_in_place, change] : kChanges) {
      for (const bool has_read : {false, true}) {
        const Specimen specimen(path, 5000);
        const Opened storage = open(specimen);
        EXPECT(!has_read || range_of(*storage, 0, 1));
        change(specimen);
        check_change(specimen, *storage, is_in_place);
      }
    }
    std::puts(name);
  }
}
