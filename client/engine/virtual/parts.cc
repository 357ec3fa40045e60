#include "client/engine/virtual/parts.h"

#include "client/engine/virtual/description.h"
#include "core/src/kernels/copy.h"
#include "core/src/os/lock.h"
#include "core/src/reading/serving.h"
#include "core/src/storage/named_file.h"
#include "core/src/virtual/mapped_files.h"

namespace sds {
namespace {

constexpr uint64_t kMaxComparedPieces = 1 << 20;  // each with each mapping
constexpr uint64_t kMaxTransfersOfRead = 1 << 15;
constexpr uint64_t kParallelPartBytes = 32 << 20;

void require_resolvable(bool condition) {
  if (!condition) throw Refused(Fallback::VIRTUAL_DATASET);
}

}  // namespace

struct VirtualDataset::MappedArray {
  std::string path;
  std::shared_ptr<const Candidates> candidates;
  Transfer slabs;
};

// What each array gives to one selection. A later share covers an earlier one.
class VirtualDataset::Shares final : public Caller {
 public:
  Shares(const VirtualDataset& whole, const Arrays& arrays, const Selection& selection)
      : whole_(whole), selection_(selection) {
    for (size_t piece = 0; piece < selection.pieces(); ++piece) {
      const Slab wanted = selection.piece(piece).slab;
      std::vector<Slab> places;
      for (const auto& [number, array] : arrays) {
        const auto transfers = array ? transfers_for(array->slabs, wanted) : std::vector<Transfer>();
        require_resolvable(transfers && shares_.size() <= kMaxTransfersOfRead);
        for (const Transfer& each : *transfers)
          shares_.push_back({array, piece, Selection(each.source), places.emplace_back(each.place)});
      }
      Dims sides;
      for (const Range& range : wanted) sides.push_back(range.length);
      const Filling own(places, sides);
      filling_.has_holes = filling_.has_holes || own.has_holes;
      filling_.overlaps = filling_.overlaps || own.overlaps;
    }
    require_resolvable(filling_.ambiguity(whole.mappings.size(), !whole.array.fill_value.empty()) == nullptr);
  }

  // The type has no members, so there is one target, of whole elements.
  void read(const Target& target, std::byte* to) {
    target_ = target;
    if (filling_.has_holes) {
      copy_strided(reinterpret_cast<const std::byte*>(whole_.array.fill_value.data()), to + target.to,
                   CopyAxes(1, {selection_.elements(), 0, target.stride}), target.bytes);
    }
    parts_.resize(shares_.size());
    for (size_t i = 0; i < parts_.size(); ++i) {
      parts_[i].selection = &shares_[i].source;
      parts_[i].candidates = shares_[i].from->candidates;
      parts_[i].to = to + target.to;
    }
    const bool are_large = selection_.elements() * target.bytes > parts_.size() * kParallelPartBytes;
    serve({.caller = *this, .parts = parts_, .time = now(), .in_order = filling_.overlaps || are_large});
    require_resolvable(std::ranges::all_of(parts_, &Part::is_delivered));
  }

  std::shared_ptr<const Storage> storage_of(const Part& part) override {
    return std::make_shared<NamedFile>(share_of(part).from->path, part.candidates->array.source, nullptr);
  }

  Obstacle deliver(const Part& part, const Candidate& /*candidate*/, Fetcher& fetcher) override {
    const Share& share = share_of(part);
    const Selection::Piece piece = selection_.piece(share.piece);
    std::byte* to = part.to + piece.offset * target_.stride;
    uint64_t first = 0;
    uint64_t last = 0;
    for (size_t a = 0; a < share.place.size(); ++a) {
      first += share.place[a].start * piece.strides[a];
      last += share.place[a].at(share.place[a].length - 1) * piece.strides[a];
    }
    const bool is_packed = last - first + 1 == share.source.elements() && target_.stride == target_.bytes;
    const auto buffer =
        is_packed ? nullptr
                  : std::make_unique_for_overwrite<std::byte[]>(share.source.elements() * target_.bytes);
    const Target whole = Target::whole(target_.bytes);
    if (fetcher.read(share.source, {&whole, 1}, is_packed ? to + first * target_.bytes : buffer.get()) &&
        !is_packed)
      copy_to_place(buffer.get(), share.place, piece.strides, target_.bytes, target_.stride, to);
    return std::nullopt;
  }

 private:
  struct Share {
    std::shared_ptr<const MappedArray> from;
    size_t piece;
    Selection source;
    Slab place;
  };

  const Share& share_of(const Part& part) const { return shares_[&part - parts_.data()]; }

  const VirtualDataset& whole_;
  const Selection& selection_;
  std::vector<Share> shares_;
  Filling filling_;
  std::vector<Part> parts_;
  Target target_{};
};

std::shared_ptr<const VirtualDataset::MappedArray> VirtualDataset::describe(const Hdf5& hdf5, Id dataset,
                                                                            size_t number,
                                                                            const std::string& path,
                                                                            const struct stat& status) const {
  if (const Lock lock; known_.contains(number)) {
    const std::shared_ptr<const MappedArray>& known = known_[number];
    if (known->path == path && known->candidates->array.source.has_status(status)) return known;
  }
  const bool settled = Source::of({}, status).has_settled();
  const std::optional<StoredArray> behind =
      describe_mapped_dataset(hdf5, dataset, path, mappings[number].dataset);
  const auto slabs = behind ? mappings[number].slabs_for(behind->shape) : std::nullopt;
  if (!behind || !slabs || !behind->source.has_status(status) ||
      !may_read_directly(resources_.environment, *behind, false))
    throw Refused(Fallback::VIRTUAL_DATASET);
  auto mapped = std::make_shared<const MappedArray>(
      MappedArray{path, Candidates::find(resources_, nullptr, *behind, false), *slabs});
  if (const Lock lock; settled) known_[number] = mapped;
  return mapped;
}

VirtualDataset::Arrays VirtualDataset::arrays_for(const Hdf5& hdf5, Id dataset,
                                                  const Selection& selection) const {
  require_resolvable(selection.pieces() <= kMaxComparedPieces / mappings.size());
  Arrays arrays;
  for (size_t piece = 0; piece < selection.pieces(); ++piece) {
    const Slab wanted = selection.piece(piece).slab;
    for (size_t number = 0; number < mappings.size(); ++number) {
      if (arrays.contains(number) || !mappings[number].touches(wanted)) continue;
      for (size_t i = 0; i <= mappings[number].follows && arrays.try_emplace(number - i).second; ++i) {
      }
    }
  }
  std::vector<std::string> names;
  for (const auto& [number, behind] : arrays) names.push_back(mappings[number].file_in(array));
  const MappedFiles files(names, array.mapped.folders);
  files.require_unclaimed();
  for (size_t file = 0; auto& [number, behind] : arrays) {
    if (!files.paths[file].empty())
      behind = describe(hdf5, dataset, number, files.paths[file], files.statuses[file]);
    require_resolvable(behind || !mappings[number].numbered);
    ++file;
  }
  return arrays;
}

// The caller may ask in parts. What HDF5 does about holes depends on the whole, so that is checked first.
Fetch VirtualDataset::resolve(const Hdf5& hdf5, Id dataset, const Selection& selection) const {
  Arrays arrays = arrays_for(hdf5, dataset, selection);
  const auto whole = std::make_shared<Shares>(*this, arrays, selection);
  return [this, &selection, whole, arrays = std::move(arrays)](
             const Selection& part, std::span<const Target> targets, std::byte* to) {
    part.elements() == selection.elements() ? whole->read(targets[0], to)
                                            : Shares(*this, arrays, part).read(targets[0], to);
  };
}

void VirtualDataset::check(const Replica& replica) const {
  const Dataset& held = replica.manifest.dataset;
  const MappedFiles files(held.mapped.names, array.mapped.folders);
  files.require_unclaimed();
  if (std::ranges::any_of(files.statuses, is_only_in_memory, &stat::st_dev))
    throw Refused(Fallback::FILE_IN_MEMORY);
  if (!held.is_virtual() || files.digest() != held.mapped.digest) throw Refused(Fallback::SOURCE_CHANGED);
}

}  // namespace sds
