#include "client/engine/members.h"

#include <memory>

namespace sds {
namespace {

std::string member_name(const Hdf5& hdf5, Id type, unsigned index) {
  const std::unique_ptr<char, int (*)(void*)> name(hdf5.H5Tget_member_name(type, index), hdf5.H5free_memory);
  return name ? name.get() : "";
}

bool is_compound(const Hdf5& hdf5, Id type) {
  return hdf5.H5Iget_type(type) == h5::kTypeId && hdf5.H5Tget_class(type) == h5::kCompound;
}

}  // namespace

std::vector<Member> members_of(const Hdf5& hdf5, Id type) {
  std::vector<Member> members;
  for (int i = 0, count = is_compound(hdf5, type) ? hdf5.H5Tget_nmembers(type) : 0; i < count; ++i) {
    const uint64_t bytes = hdf5.H5Tget_size(Owned(hdf5, hdf5.H5Tget_member_type(type, i)));
    members.push_back(
        {.name = member_name(hdf5, type, i), .offset = hdf5.H5Tget_member_offset(type, i), .bytes = bytes});
  }
  std::sort(members.begin(), members.end(), [](auto& a, auto& b) { return a.offset < b.offset; });
  return members;
}

MemberChoice::MemberChoice(const Hdf5& hdf5, const Dataset& dataset, Id memory_type) {
  const std::vector<Member>& members = dataset.members;
  if (members.empty() || !is_compound(hdf5, memory_type)) return;
  size_t next = 0;  // they are mostly in the same order
  for (unsigned i = 0, count = hdf5.H5Tget_nmembers(memory_type); i < count; ++i) {
    const std::string name = member_name(hdf5, memory_type, i);
    for (size_t tries = members.size(); tries > 0; --tries) {
      const Member& member = members[next++ % members.size()];
      if (member.name != name) continue;
      taken_.push_back({&member, i});
      share_ = {share_.count + 1, share_.bytes + member.bytes};
      break;
    }
  }
  std::sort(taken_.begin(), taken_.end(), [](auto& a, auto& b) { return a.stored < b.stored; });
  if (taken_.size() == members.size()) share_.bytes = dataset.element_bytes;
}

std::vector<Target> MemberChoice::direct_targets(const Hdf5& hdf5, Id file_type, Id memory_type) const {
  std::vector<Target> targets;
  const uint64_t stride = hdf5.H5Tget_size(memory_type);
  uint64_t filled = 0;
  for (const auto& [stored, in_memory] : taken_) {
    const Owned from(
        hdf5, hdf5.H5Tget_member_type(file_type, hdf5.H5Tget_member_index(file_type, stored->name.c_str())));
    const Owned to(hdf5, hdf5.H5Tget_member_type(memory_type, in_memory));
    if (hdf5.H5Tequal(from, to) <= 0) return {};
    targets.push_back(
        {stored->offset, stored->bytes, hdf5.H5Tget_member_offset(memory_type, in_memory), stride});
    filled += stored->bytes;
  }
  return filled == stride ? targets : std::vector<Target>();
}

// The gaps stay, as HDF5 copies those between leading members.
std::vector<Target> MemberChoice::record_targets(const Dataset& dataset) const {
  std::vector<Target> targets;
  uint64_t from = 0;
  const auto keep_until = [&](uint64_t end) {
    if (end > from) targets.push_back({from, end - from, from, dataset.element_bytes});
  };
  for (size_t i = 0, taken = 0; !taken_.empty() && i < dataset.members.size(); ++i) {
    const Member& member = dataset.members[i];
    if (taken < taken_.size() && taken_[taken].stored == &member) {
      ++taken;
      continue;
    }
    keep_until(member.offset);
    from = member.offset + member.bytes;
  }
  keep_until(dataset.element_bytes);
  return targets;
}

}  // namespace sds
