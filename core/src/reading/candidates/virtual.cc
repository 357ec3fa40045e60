// A virtual dataset's originals, read by SDS. The caller's HDF5 only describes each, once a read needs it.
#include <cstring>
#include <map>

#include "core/src/cost/direct_reads.h"
#include "core/src/kernels/copy.h"
#include "core/src/original/mapped_files.h"
#include "core/src/os/lock.h"
#include "core/src/os/many_files.h"
#include "core/src/reading/router.h"

namespace sds {
namespace {

constexpr uint64_t kMaxComparisons = 1 << 20;  // of a piece with a mapping
constexpr uint64_t kMaxTransfersOfRead = 1 << 15;
constexpr uint64_t kPartBytes = 32 << 20;
constexpr size_t kOrderedMappings = 50;  // with more, HDF5 2 takes those that overlap in an order of its own

struct MappedArray {
  std::string path;
  std::shared_ptr<const Candidates> candidates;
  PairedSlabs slabs;
};

struct Share {
  std::shared_ptr<const MappedArray> from;
  size_t piece;
  Transfer transfer;
};

struct Plan {
  std::vector<Share> shares;  // a later one covers an earlier one
  bool has_holes = false;
  bool overlaps = false;
};

uint64_t elements_in(const Slab& slab) { return Selection(slab).elements(); }

// Of a copy between packed elements and a slab of an array with these strides. Returns where that slab
// begins.
uint64_t add_loops(const Slab& place, const Dims& strides, uint64_t element_bytes, uint64_t step,
                   CopyAxes& loops) {
  uint64_t offset = 0;
  uint64_t packed = element_bytes;
  for (size_t a = place.size(); a-- > 0;) {
    const Range& range = place[a];
    const uint64_t block = range.stride == 1 ? range.length : range.block;
    loops.push_back({block, packed, strides[a] * step});
    loops.push_back({range.length / block, packed * block, range.stride * strides[a] * step});
    packed *= range.length;
    offset += range.start * strides[a] * step;
  }
  return offset;
}

// How many elements the shares fill, counting each once. Axes that all of them fill whole are left out.
uint64_t count_filled(std::span<const Share> shares, const Slab& wanted) {
  if (shares.size() < 2) return shares.empty() ? 0 : elements_in(shares[0].transfer.place);
  Dims sides;
  uint64_t factor = 1;
  for (size_t a = 0; a < wanted.size(); ++a) {
    const bool whole = std::all_of(shares.begin(), shares.end(), [&](const Share& share) {
      return share.transfer.place[a].length == wanted[a].length;
    });
    sides.push_back(whole ? 1 : wanted[a].length);
    factor *= whole ? wanted[a].length : 1;
  }
  std::vector<std::byte> filled(product(sides));
  const Dims strides = packed_strides(sides, source_order(sides.size()), 1);
  for (const Share& share : shares) {
    Slab place = share.transfer.place;
    for (size_t a = 0; a < sides.size(); ++a) place[a] = sides[a] == 1 ? Range::dense(0, 1) : place[a];
    CopyAxes loops;
    const uint64_t offset = add_loops(place, strides, 1, 1, loops);
    copy_strided(std::vector(elements_in(place), std::byte{1}).data(), filled.data() + offset, loops, 1);
  }
  return factor * std::count(filled.begin(), filled.end(), std::byte{1});
}

class VirtualCandidate final : public Candidate {
 public:
  explicit VirtualCandidate(const Candidates& found)
      : Candidate(found, nullptr), mappings_(found.array.storage->mappings) {}

  // The array has the chunks of its first source.
  Estimate estimate(const Request& request) const override {
    const Array& array = found.array;
    const bool forced = found.resources.environment.routing == Environment::Routing::kOriginal;
    if (request.selection.elements() == 0 || request.library == nullptr ||
        (!forced && !is_faster_directly(array, request.selection, request.small_reads_are_slow)))
      return {Fallback::ORIGINAL_IS_CHEAPER};
    if (!found.has_replicas) return {};
    return estimate_in(direct_placement(array), Dims(array.shape.size(), 0), array.chunk, request,
                       request.selection);
  }

  Fetch begin(const Request& request, const Seconds* /*rival*/) const override {
    if (!found.array.source.is_behind(request.descriptor)) return {};
    std::optional<Plan> whole = plan(request.selection, request);
    if (!whole) return {};
    // The caller may ask in parts. What HDF5 does about holes depends on the whole, so that was checked
    // first.
    return [this, request, whole = std::move(*whole)](const Selection& part, std::span<const Target> targets,
                                                      std::byte* to) {
      if (part.elements() == request.selection.elements()) return carry_out(whole, part, targets, to);
      const std::optional<Plan> own = plan(part, request);
      if (!own) throw std::runtime_error("a part cannot be read as the whole could");
      carry_out(*own, part, targets, to);
    };
  }

 private:
  using Arrays =
      std::map<size_t, std::shared_ptr<const MappedArray>>;  // by mapping; null if the file is missing

  std::shared_ptr<const MappedArray> describe(size_t number, const std::string& path,
                                              const struct stat& status, Library& library) const {
    if (const Lock lock; known_.contains(number)) {
      const std::shared_ptr<const MappedArray>& known = known_[number];
      if (known->path == path && known->candidates->array.source.has_status(status)) return known;
    }
    const bool settled = Source::of({}, status).has_settled();
    const std::optional<Array> array = library.describe_mapped(path, mappings_[number].dataset);
    const auto slabs = array ? PairedSlabs::of(mappings_[number], array->shape) : std::nullopt;
    if (!slabs || !array->source.has_status(status) ||
        !may_read_directly(found.resources.environment, *array))
      return nullptr;
    auto mapped = std::make_shared<const MappedArray>(
        MappedArray{path, Candidates::find(found.resources, nullptr, *array), *slabs});
    if (const Lock lock; settled) known_[number] = mapped;
    return mapped;
  }

  // Fills in the array of each. False if HDF5 has to read.
  bool find_arrays(Arrays& arrays, const Request& request) const {
    std::vector<std::string> names;
    for (const auto& [number, array] : arrays) names.push_back(found.array.file_of(mappings_[number]));
    const MappedFiles files(names, found.array.mapped.folders);
    if (const Fallback obstacle = files.obstacle(); obstacle != Fallback::SERVED)
      return request.objection = obstacle, false;
    size_t file = 0;
    for (auto& [number, array] : arrays) {
      const bool missing = files.paths[file].empty();
      if (!missing) array = describe(number, files.paths[file], files.statuses[file], *request.library);
      if (!array && (!missing || mappings_[number].numbered)) return false;
      ++file;
    }
    return true;
  }

  std::optional<Plan> plan(const Selection& selection, const Request& request) const {
    std::optional<Plan> plan = try_planning(selection, request);
    if (!plan && request.objection == Fallback::SERVED) request.objection = Fallback::VIRTUAL_DATASET;
    return plan;
  }

  std::optional<Plan> try_planning(const Selection& selection, const Request& request) const {
    if (selection.pieces() > kMaxComparisons / mappings_.size()) return std::nullopt;
    Arrays arrays;
    for (size_t piece = 0; piece < selection.pieces(); ++piece) {
      const Slab wanted = selection.piece(piece).slab;
      for (size_t number = 0; number < mappings_.size(); ++number) {
        if (arrays.contains(number) || !touches(mappings_[number], wanted)) continue;
        for (size_t i = 0; i <= mappings_[number].follows && arrays.try_emplace(number - i).second; ++i) {
        }
      }
    }
    if (!find_arrays(arrays, request)) return std::nullopt;
    Plan plan;
    uint64_t transferred = 0;
    uint64_t filled = 0;
    for (size_t piece = 0; piece < selection.pieces(); ++piece) {
      const Slab wanted = selection.piece(piece).slab;
      const size_t first = plan.shares.size();
      for (const auto& [number, array] : arrays) {
        const auto transfers = array ? array->slabs.transfers_for(wanted) : std::vector<Transfer>();
        if (!transfers || plan.shares.size() > kMaxTransfersOfRead) return std::nullopt;
        for (const Transfer& transfer : *transfers) {
          plan.shares.push_back({array, piece, transfer});
          transferred += elements_in(transfer.place);
        }
      }
      filled += count_filled(std::span(plan.shares).subspan(first), wanted);
    }
    plan.has_holes = filled < selection.elements();
    plan.overlaps = transferred > filled;
    // HDF5 fills holes only if it has read fewer elements than were asked for, counting overlaps twice.
    if (plan.has_holes && (found.array.storage->fill_value.empty() || transferred >= selection.elements()))
      return std::nullopt;
    if (plan.overlaps && mappings_.size() >= kOrderedMappings) return std::nullopt;
    return plan;
  }

  void read_share(const Share& share, const Selection::Piece& piece, const Target& target,
                  std::byte* to) const {
    const File file = File::open(share.from->path);
    const Selection source(share.transfer.source);
    const Choice choice = choose(share.from->candidates, {source, {}, 1, false, file.descriptor()}, false);
    CopyAxes loops;
    std::byte* place = to + target.to + piece.offset * target.stride +
                       add_loops(share.transfer.place, piece.strides, target.bytes, target.stride, loops);
    const bool packed = std::all_of(loops.begin(), loops.end(), [](const CopyAxis& loop) {
      return loop.count == 1 || loop.from_stride == loop.to_stride;
    });
    const auto buffer =
        packed ? nullptr : std::make_unique_for_overwrite<std::byte[]>(source.elements() * target.bytes);
    const Target whole = Target::whole(target.bytes);
    if (choice.candidate == nullptr ||
        choice.read(source, {&whole, 1}, packed ? place : buffer.get()) != Fallback::SERVED)
      throw std::runtime_error("HDF5 has to read a mapped file");
    if (!packed) copy_strided(buffer.get(), place, loops, target.bytes);
  }

  // The type has no members, so there is one target, of whole elements.
  void carry_out(const Plan& plan, const Selection& selection, std::span<const Target> targets,
                 std::byte* to) const {
    const Target& target = targets[0];
    if (plan.has_holes) {
      CopyAxes each(1, {selection.elements(), 0, target.stride});
      copy_strided(found.array.storage->fill_value.data(), to + target.to, each, target.bytes);
    }
    const auto read = [&](size_t i) {
      read_share(plan.shares[i], selection.piece(plan.shares[i].piece), target, to);
    };
    if (!plan.overlaps && selection.elements() * target.bytes <= plan.shares.size() * kPartBytes)
      return for_each_file(plan.shares.size(), read);
    for (size_t i = 0; i < plan.shares.size(); ++i) read(i);
  }

  const std::vector<Mapping>& mappings_;
  mutable Arrays known_;  // needs the lock
};

const CandidateKind kVirtualKind([](Candidates& found) {
  if (found.array.is_virtual() && may_read_directly(found.resources.environment, found.array))
    found.all.push_back(std::make_unique<VirtualCandidate>(found));
});

}  // namespace
}  // namespace sds
