// The path of one intercepted read of a netCDF-3 file: identify, serve or forward, trace.
#include <cerrno>

#include "client/engine/netcdf/light_openings.h"
#include "client/engine/netcdf/variable_read.h"
#include "client/engine/process.h"
#include "core/src/cost/netcdf3_reads.h"
#include "core/src/os/lock.h"

namespace sds {
namespace {

constexpr double kStorageSeconds = 100e-6;     // a quicker read has not waited for storage
constexpr uint32_t kUncountedRefusals = 1024;  // after a quick read of a variable that is not traced

constinit LightOpenings light_openings;

NetcdfVariable* variable_of(ReadPath& path, const NetcdfCall& call) {
  NetcdfFile& file = call.file;
  if (file.known == nullptr) {
    auto opened = std::make_unique<OpenNetcdfFile>(path, file);
    if (const Lock lock; file.known == nullptr) file.known = opened.release();
  }
  NetcdfVariable* variable = file.known->variable(call.varid);
  if (variable != nullptr) file.known->count_quick_reads(call.varid);
  return variable;
}

// How many reads like this one the shim may now pass on by itself. The sampler allows that only for the
// quickest, but planning and tracing would also slow down a steady loop of somewhat longer ones.
uint32_t quick_reads_after(const Part& part, NetcdfVariable& variable) {
  constexpr uint32_t kSteadyReads = 16;
  constexpr uint32_t kBurst = 4;  // so that a loop's step still shows
  if (part.is_delivered() || !LightOpenings::is_light(part.seconds)) return variable.steady_reads = 0;
  if (!part.array) return kUncountedRefusals;
  if (part.selection == nullptr || !part.array->source->resources.environment.sample) return 0;
  if (!Sampler::is_quick(part.seconds)) {
    const uint32_t steady = ++variable.steady_reads;
    return !part.has_replicas() && steady >= kSteadyReads && steady % kBurst == 0 ? 7 * kBurst : 0;
  }
  const Lock lock;
  return part.skippable_elements ? part.array->sampler.untimed_allowance() : 0;
}

void trace_read(ReadPath& path, const NetcdfCall& call, NetcdfVariable& variable, VariableRead& read,
                double ended) {
  OpenNetcdfFile& file = *call.file.known;
  const Part& part = read.part;
  if (part.is_delivered()) file.note_delivery(call.varid, *part.selection);
  if (path.trace(read.request(ended - part.seconds), ended, file.path)) OpenNetcdfFile::forget_arrays();
  if (const uint32_t reads = quick_reads_after(part, variable); reads > 0 && call.count != nullptr)
    file.allow_quick_reads(call, reads, part.seconds, ended);
}

// Nothing if the read has to be seen in any case.
std::optional<uint64_t> skippable_elements(const NetcdfCall& call) {
  int rank = 0;
  if (call.count == nullptr || inquire(call.file, call.varid, nullptr, &rank, nullptr) != 0)
    return std::nullopt;
  uint64_t elements = 1;
  bool is_strided = false;
  for (int axis = 0; axis < rank; ++axis) {
    elements *= call.count[axis];
    is_strided = is_strided || (call.stride != nullptr && call.stride[axis] != 1);
  }
  return is_strided && elements >= kManyStridedValues ? std::nullopt : std::optional(elements);
}

bool may_skip(const ReadPath& path, const NetcdfCall& call, uint64_t elements) {
  return call.file.known == nullptr && path.environment().sample &&
         path.environment().routing == Environment::Routing::kAuto &&
         light_openings.may_skip(call.file.seconds, elements);
}

// How libnetcdf has served a read.
struct Forwarded {
  Forwarded(const NetcdfCall& call, int errno_before) {
    const double began = now();
    errno = errno_before;
    status = call.forward();
    error_number = errno;
    seconds = now() - began;
  }

  int status;
  int error_number;
  double seconds;
};

// Has SDS serve it if that is better, unless it has been forwarded already. Returns whether SDS did.
bool serve_and_trace(ReadPath& path, const NetcdfCall& call, uint64_t elements, int errno_before,
                     std::optional<Forwarded>& forwarded) {
  NetcdfVariable* variable = nullptr;
  fault_of([&] { variable = variable_of(path, call); });
  if (variable == nullptr) return false;
  VariableRead read(call, *variable);
  Part& part = read.part;
  const double began = now();
  const Obstacle fault = fault_of([&] {
    read.prepare(began);
    if (!forwarded) read.try_serving(began);
  });
  if (fault && !part.is_delivered()) part.outcome.reason = Fallback::OUT_OF_RESOURCES;
  if (!part.is_delivered() && !forwarded) {
    call.file.known->before_library_reads();
    forwarded.emplace(call, errno_before);
  }
  const double ended = now();
  part.seconds = forwarded ? forwarded->seconds : ended - began;
  if (part.seconds > kStorageSeconds) variable->may_be_cold = true;
  light_openings.note_read(call.file.seconds, elements, part.has_replicas() ? HUGE_VAL : part.seconds);
  fault_of([&] { trace_read(path, call, *variable, read, ended); });
  return part.is_delivered();
}

int read_variable(const NetcdfCall& call) {
  ReadPath* path = process_read_path();
  if (path == nullptr) return call.forward();
  const int errno_before = errno;
  const auto skippable = LightOpenings::is_light(call.file.seconds) ? skippable_elements(call) : std::nullopt;
  const uint64_t elements = skippable.value_or(0);
  std::optional<Forwarded> forwarded;
  if (skippable && may_skip(*path, call, elements)) forwarded.emplace(call, errno_before);
  if (forwarded && LightOpenings::is_light(forwarded->seconds)) {
    light_openings.note_read(call.file.seconds, elements, forwarded->seconds);
    Pattern counted;
    counted.seconds = forwarded->seconds;
    fault_of([&] { path->trace(nullptr, counted, {}); });
  } else if (serve_and_trace(*path, call, elements, errno_before, forwarded)) {
    return errno = errno_before, 0;
  }
  if (!forwarded) forwarded.emplace(call, errno_before);
  errno = forwarded->error_number;
  return forwarded->status;
}

void close_file(NetcdfFile& file) {
  const int errno_before = errno;
  fault_of([&] { file.known->count_quick_reads(); });
  delete file.known;
  errno = errno_before;
}

}  // namespace

extern "C" {
__attribute__((visibility("default"))) constinit NetcdfEntry sds_netcdf_entry = {read_variable, close_file};
}

}  // namespace sds
