// One variable of many files, for a caller that has not opened them. Where a merged replica holds a run of
// its steps, that run is one read.
#pragma once

#include "core/src/reading/read_path.h"

namespace sds {

// What a read takes from one step. The parts of a read differ only on the first axis.
struct StepPart {
  size_t step;
  std::shared_ptr<const Selection> selection;
  std::byte* to;
};

// Thread-safe.
class OpenArchive {
 public:
  // The caller reads this part with the file's own library. It is called on the caller's thread.
  using ReadByCaller = std::function<void(size_t part)>;

  // Each step has an encoded StoredVariable, and the path by which the program named its file. Without
  // `new_axis` they continue each other's first axis, and all pieces of a part take the same indices of that.
  OpenArchive(ReadPath& path, uint64_t number, bool new_axis, std::vector<std::string> variables,
              std::vector<std::string> paths);

  size_t steps() const { return variables_.size(); }
  bool has_new_axis() const { return new_axis_; }
  // `held` is a descriptor that the caller may have of the first part's file, or -1.
  void read(std::span<const StepPart> parts, uint64_t element_bytes, int held,
            const ReadByCaller& read_by_caller);

 private:
  struct PartRead;

  std::shared_ptr<OpenArray> open(size_t step);
  void look_up(PartRead& read, uint64_t element_bytes, double time);
  static void leave_locked_to_caller(std::span<PartRead> reads, int held);
  bool read_run(std::span<PartRead> run, double time) const;
  void read_alone(PartRead& read, double time) const;
  void trace(std::span<PartRead> reads);

  ReadPath& path_;
  const uint64_t number_;
  const bool new_axis_;
  const std::vector<std::string> variables_;
  const std::vector<std::string> paths_;
  std::unordered_map<size_t, std::shared_ptr<OpenArray>> opened_;  // needs the lock
};

}  // namespace sds
