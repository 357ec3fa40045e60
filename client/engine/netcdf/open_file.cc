#include "client/engine/netcdf/open_file.h"

#include <map>

#include "client/engine/netcdf/conversion.h"
#include "core/src/os/lock.h"
#include "core/src/os/threads.h"

namespace sds {
namespace {

constexpr int kOpenedInMemory = 0x0008 | 0x0010 | 0x8000;  // NC_DISKLESS, NC_MMAP and NC_INMEMORY
constexpr size_t kMaxSharedArrays = 2048;
constexpr uint64_t kNetcdfStreak = 0;  // a key that no dataset of HDF5 has

// So that the reads of a file that is opened again and again are traced as one. It needs the lock.
using SharedArrays = std::map<std::pair<const OpenSource*, int>, std::shared_ptr<OpenArray>>;
SharedArrays& shared_arrays() {
  static auto* arrays = new SharedArrays;  // exit handlers may go on reading
  return *arrays;
}

}  // namespace

int inquire(const NetcdfFile& file, int varid, int* type, int* rank, int* dimensions) {
  return file.library->inq_var_all(file.ncid, varid, nullptr, type, rank, dimensions, {}, {}, {}, {}, {}, {},
                                   {}, {}, {}, {}, {}, {}, {});
}

OpenNetcdfFile::OpenNetcdfFile(ReadPath& path, NetcdfFile& file)
    : storage(std::make_shared<LocalFile>(file.descriptor)), read_path_(path), file_(file) {
  refusal_ = identify();
  int variables = 0;
  file.library->inq(file.ncid, nullptr, &variables, nullptr, nullptr);
  entries_.resize(variables);
  quick_.resize(variables);
}

// The source is the version that libnetcdf has opened, as it keeps to the header that it found then.
Obstacle OpenNetcdfFile::identify() {
  if (file_.descriptor >= 0) path = link_target("/proc/self/fd/" + std::to_string(file_.descriptor));
  if ((file_.mode & kOpenedInMemory) != 0) return Fallback::OTHER_DRIVER;
  if (path.empty() || !S_ISREG(file_.status.st_mode)) return Fallback::UNKNOWN_FILE;
  source_ = read_path_.open(Source::of(path, file_.status));
  return std::nullopt;
}

NetcdfVariable* OpenNetcdfFile::variable(int varid) {
  if (static_cast<size_t>(varid) >= entries_.size()) return nullptr;
  std::unique_ptr<NetcdfVariable>& known = entries_[varid].variable;
  if (const Lock lock; known) return known.get();
  const CancellingBlocked blocked;
  auto described = std::make_unique<NetcdfVariable>();
  const Obstacle fault =
      fault_of([&] { described->refusal = describe(varid, *described); }, Fallback::UNKNOWN_FILE);
  if (fault) described->refusal = fault;
  const Lock lock;
  if (!known) known = std::move(described);
  std::tie(file_.quick, file_.variables) = std::pair(quick_.data(), quick_.size());
  return known.get();
}

// Only the header tells where the values lie. All else about them has to be as libnetcdf has it.
Obstacle OpenNetcdfFile::describe(int varid, NetcdfVariable& variable) {
  int rank = 0;
  if (inquire(file_, varid, &variable.type, &rank, nullptr) != 0) return Fallback::INVALID_CALL;
  variable.rank = rank;
  if (refusal_ || file_.is_written) return refusal_.value_or(Fallback::OPEN_FOR_WRITING);
  if (variable.rank > kMaxRank) return Fallback::UNSUPPORTED_SELECTION;
  int dimensions[kMaxRank];
  inquire(file_, varid, nullptr, nullptr, dimensions);
  Dims shape(std::max(rank, 1), 1);
  for (int axis = 0; axis < rank; ++axis)
    file_.library->inq_dim(file_.ncid, dimensions[axis], nullptr, &shape[axis]);
  if (product(shape) == 0) return Fallback::EMPTY_DATASET;

  const std::pair key(source_.get(), varid);
  std::shared_ptr<OpenArray> array;
  if (const Lock lock; shared_arrays().contains(key)) array = shared_arrays()[key];
  if (!array) {
    const std::optional<Dataset> found = find_in_header(varid);
    if (!storage->holds(source_->source)) return Fallback::SOURCE_CHANGED;
    if (!found) return Fallback::UNWRITTEN_DATA;  // the file ends too soon
    array = read_path_.open(source_, StoredArray{*found}, true);
    if (const Lock lock; shared_arrays().size() < kMaxSharedArrays) shared_arrays().emplace(key, array);
  }
  if (array->array.shape != shape || array->array.dtype != netcdf::dtype_of(variable.type))
    return Fallback::SOURCE_CHANGED;
  variable.array = array;
  return std::nullopt;
}

std::optional<Dataset> OpenNetcdfFile::find_in_header(int varid) {
  std::shared_ptr<const Netcdf3Variables> header;
  if (const Lock lock; header_) header = header_;
  if (!header) header = std::make_shared<Netcdf3Variables>(*storage, source_->source);
  if (const Lock lock; !header_) header_ = header;
  return static_cast<size_t>(varid) < header->size() ? header->describe(varid) : std::nullopt;
}

void OpenNetcdfFile::forget_arrays() {
  SharedArrays forgotten;  // they are let go after the lock
  const Lock lock;
  forgotten.swap(shared_arrays());
}

void OpenNetcdfFile::allow_quick_reads(const NetcdfCall& call, uint32_t reads, double seconds, double time) {
  const Lock lock;
  Entry& entry = entries_[call.varid];
  const uint32_t rank = entry.variable->rank;
  entry.allowance = {reads, seconds, time, fork_depth()};
  quick_[call.varid] = {reads, rank, shape_key(rank, call.count, call.stride)};
}

// The read path counts them as a streak that is over.
void OpenNetcdfFile::count_quick_reads(int varid) {
  Allowance allowance;
  Part last;
  uint32_t reads = 0;
  if (const Lock lock; entries_[varid].allowance.reads > 0) {
    allowance = std::exchange(entries_[varid].allowance, {});
    reads = allowance.reads - std::min(allowance.reads, std::exchange(quick_[varid].left, 0));
    std::tie(last.array, last.seconds) = std::pair(entries_[varid].variable->array, allowance.seconds_each);
  }
  if (reads == 0 || !last.array || allowance.fork_depth != fork_depth()) return;
  read_path_.trace_repeat(last, kNetcdfStreak, allowance.time);
  read_path_.streaks[kNetcdfStreak].reads += reads - 1;
  read_path_.end_streak(kNetcdfStreak);
}

void OpenNetcdfFile::count_quick_reads() {
  for (size_t varid = 0; varid < entries_.size(); ++varid) {
    if (entries_[varid].allowance.reads > 0) count_quick_reads(static_cast<int>(varid));
  }
}

void OpenNetcdfFile::note_delivery(int varid, const Selection& selection) {
  count_quick_reads();  // so that the next read comes here
  Dims last;
  for (const Range& range : selection.typical_piece()) last.push_back(range.at(range.length - 1));
  const Lock lock;
  std::tie(delivered_varid_, delivered_end_) = std::pair(varid, last);
}

void OpenNetcdfFile::before_library_reads() {
  if (delivered_varid_ < 0) return;
  int varid = -1;
  Dims last;
  if (const Lock lock; (varid = delivered_varid_.exchange(-1)) >= 0) last = delivered_end_;
  if (varid < 0 || storage->holds(source_->source)) return;
  const Dims ones(kMaxRank, 1);
  uint64_t value = 0;
  file_.library->get_vara(file_.ncid, varid, last.begin(), ones.begin(), &value, 0);
}

}  // namespace sds
