// One variable of many files, for a caller that has not opened them. It makes each read a request.
#pragma once

#include "core/src/reading/read_path.h"

namespace sds {

// Thread-safe.
class OpenArchive {
 public:
  // The caller reads this part with the file's own library. It is called on the caller's thread.
  using ReadByCaller = std::function<void(size_t part)>;
  using Readers = std::unordered_map<size_t, void*>;

  // Each step has an encoded Dataset, and the path by which the program named its file. Without `new_axis`
  // they continue each other's first axis, and all pieces of a part take the same indices of that.
  OpenArchive(ReadPath& path, uint64_t number, bool new_axis, std::vector<std::string> datasets,
              std::vector<std::string> paths);

  size_t steps() const { return datasets_.size(); }
  bool has_new_axis() const { return new_axis_; }
  // Each part has a selection, which differs from the others' only on the first axis, a place, and a step.
  // `held` is a descriptor that the caller may have of the first part's file, or -1. `readers` has that of
  // the RemoteObject of each remote step, by the step.
  void read(std::span<Part> parts, std::span<const size_t> steps, uint64_t element_bytes, int held,
            const Readers& readers, const ReadByCaller& read_by_caller);

 private:
  std::shared_ptr<OpenArray> open(size_t step);

  ReadPath& path_;
  const uint64_t number_;
  const bool new_axis_;
  const std::vector<std::string> datasets_;
  const std::vector<std::string> paths_;
  std::unordered_map<size_t, std::shared_ptr<OpenArray>> opened_;  // needs the lock
};

}  // namespace sds
