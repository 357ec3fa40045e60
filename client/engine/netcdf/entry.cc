// The path of one intercepted read of a netCDF-3 file: identify, serve or forward, trace.
#include <cerrno>

#include "client/engine/netcdf/variable_read.h"
#include "client/engine/process.h"
#include "core/src/os/lock.h"

namespace sds {
namespace {

constexpr double kStorageSeconds = 100e-6;     // a quicker read has not waited for storage
constexpr uint32_t kUncountedRefusals = 1024;  // after a quick read of a variable that is not traced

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

// Of the reads that follow one which libnetcdf has served quickly.
uint32_t quick_reads_after(const Part& part) {
  if (!part.array) return kUncountedRefusals;
  const Lock lock;
  return part.skippable_elements && part.selection != nullptr ? part.array->sampler.untimed_allowance() : 0;
}

void trace_read(ReadPath& path, const NetcdfCall& call, VariableRead& read, double began, double ended) {
  OpenNetcdfFile& file = *call.file.known;
  const Part& part = read.part;
  if (part.is_delivered()) file.note_delivery(call.varid, *part.selection);
  if (path.trace(read.request(began), ended, file.path)) OpenNetcdfFile::forget_arrays();
  if (part.is_delivered() || !Sampler::is_quick(part.seconds) || call.count == nullptr) return;
  if (const uint32_t reads = quick_reads_after(part))
    file.allow_quick_reads(call, reads, part.seconds, ended);
}

int read_variable(const NetcdfCall& call) {
  const int errno_before = errno;
  ReadPath* path = process_read_path();
  NetcdfVariable* variable = nullptr;
  if (path != nullptr) fault_of([&] { variable = variable_of(*path, call); });
  if (variable == nullptr) return errno = errno_before, call.forward();

  VariableRead read(call, *variable);
  Part& part = read.part;
  double began = now();
  const Obstacle fault = fault_of([&] { read.prepare(began), read.try_serving(began); });
  int status = 0;
  if (!part.is_delivered()) {
    if (fault) part.outcome.reason = Fallback::OUT_OF_RESOURCES;
    call.file.known->before_library_reads();
    began = now();
  }
  errno = errno_before;
  if (!part.is_delivered()) status = call.forward();
  const int errno_after = errno;
  const double ended = now();
  part.seconds = ended - began;
  if (part.seconds > kStorageSeconds) variable->may_be_cold = true;
  fault_of([&] { trace_read(*path, call, read, began, ended); });
  errno = errno_after;
  return status;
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
