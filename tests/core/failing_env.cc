// failing_env FOLDER
//
// Writes a replica with its route, and reads it through the read path. Then it does so again and again, each
// time with the next call into the Env failing. It prints how many rounds were served, and how many were not.
#include <fcntl.h>
#include <sys/stat.h>

#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <numeric>

#include "core/src/formats/replica_finisher.h"
#include "core/src/formats/replica_writer.h"
#include "core/src/formats/seal.h"
#include "core/src/formats/wire.h"
#include "core/src/os/clock.h"
#include "core/src/os/env.h"
#include "core/src/reading/read_path.h"
#include "core/src/reading/serving.h"
#include "core/src/storage/local_file.h"
#include "tests/core/expect.h"

namespace {

using namespace sds;

class FailingEnv final : public Env {
 public:
  std::atomic<int> calls_left = -1;
  std::atomic<int> open_descriptors = 0;

  int open(const char* path, int flags) override {
    const int descriptor = fails() ? -1 : Env::open(path, flags);
    open_descriptors += descriptor >= 0;
    return descriptor;
  }
  int close(int descriptor) override { return --open_descriptors, Env::close(descriptor); }
  ssize_t pread(int d, void* to, size_t n, uint64_t at) override {
    return fails() ? -1 : Env::pread(d, to, std::min<size_t>(n, 700), at);
  }
  ssize_t pwrite(int d, const void* from, size_t n, uint64_t at) override {
    return fails() ? -1 : Env::pwrite(d, from, std::min<size_t>(n, 700), at);
  }
  ssize_t write(int d, const void* from, size_t n) override { return fails() ? -1 : Env::write(d, from, n); }
  int access(const char* path, int rights) override { return fails() ? -1 : Env::access(path, rights); }
  int rename(const char* from, const char* to) override { return fails() ? -1 : Env::rename(from, to); }
  int unlink(const char* path) override { return fails() ? -1 : Env::unlink(path); }

 private:
  bool fails() { return calls_left-- == 0 && (errno = EIO); }
};

constexpr uint64_t kRows = 30;
constexpr uint64_t kColumns = 20;

Dims pair(uint64_t first, uint64_t second) {
  Dims dims(1, first);
  dims.push_back(second);
  return dims;
}

void publish(const std::string& home, const StoredArray& array, std::span<const uint32_t> values) {
  pb::Manifest<Dataset, Layout, Striping, pb::Step<Dataset, Hashes>, Hashes, Box> manifest{.id = 7,
                                                                                           .dataset = array};
  manifest.layout = {{.order = source_order(2), .tile = pair(7, 6), .region = array.whole()}};
  const std::string folder = Home(home).replica_folder(manifest.id);
  std::filesystem::create_directories(folder);
  ReplicaWriter writer(Replica(folder, decode_manifest(wire::encode(manifest))), {});
  writer.write(array.whole(), 0, std::as_bytes(values), {});
  manifest.subfile_bytes = writer.close();
  const uint64_t subfiles = manifest.subfile_bytes.size();
  finish_replica(folder, wire::encode(manifest), {&subfiles, 1});
  std::string route;
  wire::write_field(route, pb::field::Route::source, array.source);
  wire::write_field(route, pb::field::Route::replicas, wire::encode(manifest));
  std::ofstream(home + "/routes/" + hexadecimal(array.source.key())) << seal(Format::kRoute, route);
}

struct PlainCaller final : Caller {
  explicit PlainCaller(int descriptor) : file(std::make_shared<LocalFile>(descriptor)) {}
  std::shared_ptr<const Storage> storage_of(const Part& /*part*/) override { return file; }

  std::shared_ptr<const Storage> file;
};

Fallback read_all(ReadPath& path, const std::shared_ptr<OpenArray>& array, int descriptor,
                  std::span<const uint32_t> expected) {
  Slab slab(1, Range::dense(0, kRows));
  slab.push_back(Range::dense(0, kColumns));
  const Selection selection(slab);
  std::vector<uint32_t> values(expected.size());
  Part part{array, &selection, reinterpret_cast<std::byte*>(values.data())};
  PlainCaller caller(descriptor);
  const Request request{caller, {&part, 1}, now()};
  array->prepare(part, request.time);
  serve(request);
  EXPECT(!part.is_delivered() || std::equal(values.begin(), values.end(), expected.begin()));
  path.trace(request, now());
  return part.outcome.reason;
}

}  // namespace

int main(int /*argc*/, char** argv) {
  std::vector<uint32_t> values(kRows * kColumns);
  std::iota(values.begin(), values.end(), 1);
  const int descriptor = open(argv[0], O_RDONLY);  // any file will do for a source
  struct stat status {};
  fstat(descriptor, &status);
  StoredArray array;
  array.source = Source::of(argv[0], status);
  array.shape = pair(kRows, kColumns);
  array.element_bytes = sizeof(uint32_t);
  FailingEnv env;
  Env::replace(&env);
  int served = 0;
  int failed = 0;
  for (int round = 0; round == 0 || env.calls_left < 0; ++round) {
    EXPECT(env.open_descriptors == 0);
    const std::string home = argv[1] + ("/" + std::to_string(round));
    for (const char* part : {"/routes", "/spool"}) std::filesystem::create_directories(home + part);
    env.calls_left = round;
    try {
      publish(home, array, values);
    } catch (const std::system_error& error) {
      EXPECT(error.code().value() == EIO);
      ++failed;
      continue;
    }
    ReadPath path({.home = home, .routing = Environment::Routing::kAlways});
    const auto opened = path.open(path.open(array.source), array, true);
    const Fallback first = read_all(path, opened, descriptor, values);
    const Fallback second = read_all(path, opened, descriptor, values);
    path.finish();
    EXPECT(first == Fallback::SERVED || (first == Fallback::STORAGE_ERROR && second == Fallback::SERVED));
    EXPECT(second == Fallback::SERVED || second == Fallback::STORAGE_ERROR);
    EXPECT(!std::filesystem::is_empty(home + "/spool"));
    ++(first == Fallback::SERVED && second == Fallback::SERVED ? served : failed);
  }
  std::printf("%d %d\n", served, failed);
}
