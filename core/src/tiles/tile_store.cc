#include "core/src/tiles/tile_store.h"

#include "core/src/os/clock.h"
#include "core/src/os/threads.h"

namespace sds {
namespace {

constexpr size_t kRequestsAtOnce = 16;
constexpr double kRequestSecondsPerThread = 250e-6;  // less does not repay starting one

void request_each(const TileStore& store, std::span<const Extent> extents, bool alone) {
  std::shared_ptr<OpenStorage> opened;
  uint64_t number = 0;
  for (const Extent& extent : extents) {
    if (extent.streamed) continue;
    if (!opened || number != extent.file) opened = store.open(number = extent.file, false);
    opened->readahead.request(opened->storage, extent, alone);
  }
}

}  // namespace

// A request for what is not cached keeps the kernel busy for longer than a fast disk takes to serve it. The
// first few show whether that is so, and threads then share the rest.
uint64_t TileStore::request(std::span<const Extent> extents) const {
  uint64_t total = 0;
  size_t count = 0;
  for (; count < extents.size() && total < kWindowBytes; ++count)
    total += extents[count].streamed ? 0 : extents[count].bytes;
  const auto request_group = [&](size_t group) {
    const size_t first = group * kRequestsAtOnce;
    request_each(*this, extents.subspan(first, std::min(kRequestsAtOnce, count - first)),
                 extents.size() == 1);
  };
  const size_t groups = ceil_div(count, kRequestsAtOnce);
  const double began = groups > 1 ? now() : 0;
  request_group(0);
  if (groups < 2) return total;
  const auto wanted = static_cast<size_t>((now() - began) * (groups - 1) / kRequestSecondsPerThread);
  run_on_threads(
      groups - 1, useful_threads(wanted), [&](size_t, size_t group) { request_group(group + 1); },
      Cores::kIdleOnes);
  return total;
}

}  // namespace sds
