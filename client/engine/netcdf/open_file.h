// What is behind an ncid, from its first read until it is closed.
#pragma once

#include "client/shim/netcdf_call.h"
#include "core/src/parsers/netcdf3.h"
#include "core/src/reading/read_path.h"
#include "core/src/storage/local_file.h"

namespace sds {

// As nc_inq_var does.
int inquire(const NetcdfFile& file, int varid, int* type, int* rank, int* dimensions);

struct NetcdfVariable {
  Obstacle refusal;                       // why only libnetcdf can serve it
  std::shared_ptr<OpenArray> array = {};  // null if it is refused
  int type = 0;
  uint32_t rank = 0;  // a scalar has none, though its array has one axis
  // A bit for each type in memory that could not hold one of its values.
  std::atomic<uint32_t> too_narrow_types = 0;
  std::atomic<bool> may_be_cold = true;    // until the page cache is seen to have it, and after a slow read
  std::atomic<uint32_t> steady_reads = 0;  // by libnetcdf, since the last that was slow
};

// libnetcdf is not thread-safe, but programs do share a file among threads. That does no harm here.
class OpenNetcdfFile {
 public:
  OpenNetcdfFile(ReadPath& path, NetcdfFile& file);

  // Null if there is none of that number.
  NetcdfVariable* variable(int varid);

  // Lets the shim pass on so many more reads like this one by itself, each of which counts as so long.
  void allow_quick_reads(const NetcdfCall& call, uint32_t reads, double seconds, double time);
  // Ends that, and adds them to the trace.
  void count_quick_reads(int varid);
  void count_quick_reads();

  // libnetcdf keeps the block that it has read last, and serves it even after the file has changed. So it
  // must not be left with one from before the reads that SDS has taken from it.
  void note_delivery(int varid, const Selection& selection);
  void before_library_reads();

  // Lets go of the arrays that later openings of the same files would have shared.
  static void forget_arrays();

  const std::shared_ptr<const LocalFile> storage;
  std::string path;  // empty if it is not known

 private:
  struct Allowance {
    uint32_t reads = 0;
    double seconds_each = 0;
    double time = 0;
    uint64_t fork_depth = 0;
  };
  struct Entry {
    std::unique_ptr<NetcdfVariable> variable;  // once it has been read
    Allowance allowance;
  };

  Obstacle identify();
  Obstacle describe(int varid, NetcdfVariable& variable);
  std::optional<Dataset> find_in_header(int varid);

  ReadPath& read_path_;
  NetcdfFile& file_;
  std::shared_ptr<OpenSource> source_;
  Obstacle refusal_;
  // These need the lock.
  std::vector<Entry> entries_;
  std::vector<QuickReads> quick_;
  std::shared_ptr<const Netcdf3Variables> header_;
  std::atomic<int> delivered_varid_ = -1;  // unless libnetcdf has read since
  Dims delivered_end_;
};

}  // namespace sds
