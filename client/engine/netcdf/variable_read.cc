#include "client/engine/netcdf/variable_read.h"

#include <sys/uio.h>

#include <climits>

#include "client/engine/netcdf/conversion.h"
#include "core/src/cost/netcdf3_reads.h"
#include "core/src/kernels/buffer.h"
#include "core/src/os/memory_limits.h"
#include "core/src/os/threads.h"
#include "core/src/reading/serving.h"

namespace sds {
namespace {

// Storage streams only long runs, and each part fetches a replica's tiles anew.
constexpr uint64_t kConvertedPartBytes = 16 << 20;

// False too on a file system that cannot tell, as shared ones often cannot.
bool is_cached(int descriptor, uint64_t offset) {
  std::byte byte;
  const iovec place{&byte, 1};
  return preadv2(descriptor, &place, 1, static_cast<off_t>(offset), RWF_NOWAIT) == 1;
}

}  // namespace

void VariableRead::prepare(double time) {
  if (const Obstacle refusal = call_.file.is_written ? Fallback::OPEN_FOR_WRITING : variable_.refusal) {
    part.outcome.reason = *refusal;
    return;
  }
  part.array = variable_.array;
  part.array->prepare(part, time);
  if (understand_selection()) part.selection = &selection_;
}

// False for all that libnetcdf might refuse, and if nothing is selected.
bool VariableRead::understand_selection() {
  const Dims& shape = part.array->array.shape;
  if (variable_.rank > 0 && (call_.start == nullptr || call_.count == nullptr)) return false;
  Slab slab;
  for (size_t axis = 0; axis < variable_.rank; ++axis) {
    const uint64_t start = call_.start[axis];
    const uint64_t count = call_.count[axis];
    const ptrdiff_t stride = call_.stride != nullptr ? call_.stride[axis] : 1;
    if (stride < 1 || stride >= INT_MAX || start >= shape[axis] || count == 0 ||
        count - 1 > (shape[axis] - 1 - start) / stride)
      return false;
    is_strided_ = is_strided_ || stride > 1;
    slab.push_back(Range::hyperslab(start, stride, count, 1));
  }
  if (slab.empty()) slab.push_back(Range::dense(0, 1));
  selection_ = Selection(slab);
  return true;
}

// A selection shows neither a stride on an axis with one index, nor what the page cache has.
bool VariableRead::is_slower_than_it_looks() {
  if (is_strided_ && selection_.elements() >= kManyStridedValues) return true;
  const StoredArray& array = part.array->array;
  if (!variable_.may_be_cold || !gains_from_batching(array, selection_)) return false;
  Slab middle;
  for (const Range& range : selection_.typical_piece()) middle.push_back(range.slice(range.length / 2, 1));
  const uint64_t offset = array.address + netcdf3_runs(array, Access::of(Selection(middle))).offset;
  return variable_.may_be_cold = !is_cached(call_.file.descriptor, offset);
}

void VariableRead::try_serving(double time) {
  if (!part.candidates) return;
  Obstacle obstacle;
  if (part.selection == nullptr || call_.values == nullptr ||
      !netcdf::is_convertible(variable_.type, memory_type())) {
    obstacle = Fallback::INVALID_CALL;
  } else if ((variable_.too_narrow_types >> memory_type() & 1) != 0) {
    obstacle = Fallback::CONVERSION;
  } else if (part.skippable_elements == selection_.elements() && !is_strided_) {
    obstacle = Fallback::ORIGINAL_IS_CHEAPER;
  }
  if (obstacle) {
    if (part.has_replicas()) part.outcome.reason = *obstacle;
    return;
  }
  const CancellingBlocked blocked;
  Request read = request(time);
  if (is_slower_than_it_looks()) read.faster = Request::Faster::kSds;
  serve(read);
}

Obstacle VariableRead::deliver(const Part& /*part*/, const Candidate& /*candidate*/, Fetcher& fetcher) {
  const uint64_t stored_bytes = netcdf::bytes_of(variable_.type);
  const uint64_t memory_bytes = netcdf::bytes_of(memory_type());
  const Target whole = Target::whole(stored_bytes);
  const bool in_place = netcdf::converts_in_place(variable_.type, memory_type());
  uint64_t part_bytes = selection_.elements() * stored_bytes;
  if (!in_place) part_bytes = working_memory(std::min(kConvertedPartBytes, part_bytes));
  Buffer scratch;
  for (uint64_t done = 0; done < selection_.elements();) {
    const Selection next = selection_.part(done, std::max<uint64_t>(1, part_bytes / stored_bytes));
    std::byte* to = static_cast<std::byte*>(call_.values) + done * memory_bytes;
    std::byte* stored = in_place ? to + next.elements() * (memory_bytes - stored_bytes)
                                 : scratch.reserve(next.elements() * stored_bytes);
    if (!fetcher.read(next, {&whole, 1}, stored)) break;
    if (!netcdf::convert(variable_.type, stored, memory_type(), to, next.elements())) {
      variable_.too_narrow_types |= 1U << memory_type();
      return Fallback::CONVERSION;
    }
    done += next.elements();
  }
  return std::nullopt;
}

}  // namespace sds
