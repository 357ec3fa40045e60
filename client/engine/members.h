// Which members of a compound type a read takes.
#pragma once

#include "client/engine/hdf5.h"
#include "core/src/cost/pattern.h"
#include "core/src/formats/source.h"
#include "core/src/tiles/extractor.h"

namespace sds {

// By offset. Empty unless the type is a compound.
std::vector<Member> members_of(const Hdf5& hdf5, Id type);

// HDF5 matches members by name. No call fails for a type that a read has just accepted.
class MemberChoice {
 public:
  MemberChoice() = default;
  MemberChoice(const Hdf5& hdf5, const Dataset& dataset, Id memory_type);

  const MemberShare& share() const { return share_; }
  // Null unless there is exactly one.
  const Member* only() const { return taken_.size() == 1 ? taken_[0].stored : nullptr; }

  // Where the members go, if they fill the memory type and need no conversion. Otherwise empty.
  std::vector<Target> direct_targets(const Hdf5& hdf5, Id file_type, Id memory_type) const;
  // Whole records, less the members that the conversion will not use.
  std::vector<Target> record_targets(const Dataset& dataset) const;

 private:
  struct Taken {
    const Member* stored;
    unsigned in_memory;
  };

  std::vector<Taken> taken_;
  MemberShare share_;
};

}  // namespace sds
