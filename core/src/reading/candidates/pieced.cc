// A replica of an array that has changed since or is mostly unwritten, with its supplements, and the original
// for the rest. Either the server has found what has changed, or the read does, by the hashes of its cells.
#include <map>

#include "core/src/geometry/touched_tiles.h"
#include "core/src/original/hashing.h"
#include "core/src/os/lock.h"
#include "core/src/reading/request.h"

namespace sds {
namespace {

constexpr size_t kMaxRememberedCells = 1 << 24;
constexpr double kMostChanged = 0.5;  // of a read's cells; for more, the replica saves too little

struct Piece {
  std::shared_ptr<const Replica> replica;
  bool needs_proof;
  bool needs_same_encoding;  // even where its chunks are trusted
};

void sort_out(std::vector<uint64_t>& cells) {
  std::sort(cells.begin(), cells.end());
  cells.erase(std::unique(cells.begin(), cells.end()), cells.end());
}

class PiecedCandidate final : public Candidate {
 public:
  // The first piece is the one that the others supplement, oldest first.
  PiecedCandidate(const Candidates& found, std::vector<Piece> pieces)
      : Candidate(found, pieces[0].replica),
        pieces_(std::move(pieces)),
        cells_(cells_of(found.array)),
        as_if_whole_(replica->manifest.layout),
        in_cells_(found.array),
        verdicts_(pieces_.size()) {
    as_if_whole_.region = found.array.whole();
    in_cells_.chunk = cells_.grid.layout().tile;
    if (in_cells_.filters.empty()) {  // so that they count as read whole
      in_cells_.filters.push_back(Filter::kFletcher32);
      in_cells_.stored_bytes = 0;
    }
  }

  Estimate estimate(const Run& run) const override {
    if (run.selection().elements() == 0) return {Fallback::OUTSIDE_REGION};
    const Box& bounds = run.selection().bounds();
    const Box& written = found.array.written_chunks > 0 ? found.array.written : bounds;
    if (!bounds.overlaps(written)) return {Fallback::OUTSIDE_REGION};
    const Box costly = bounds.intersection(written);
    double missing = 0;
    share_out(
        costly, [](size_t, const Box&) {}, [&](const Box& box) { missing += product(box.size); });
    const double share = missing / product(costly.size);
    if (share >= 1) return {Fallback::OUTSIDE_REGION};
    const Placement held = replica->placement(found.route->tile_cache_bytes);
    const Placement whole{found.array, &as_if_whole_, held.striping, held.cache_bytes, held.compression};
    Estimate estimate =
        estimate_in(whole, as_if_whole_.region.start, as_if_whole_.tile, run, run.selection());
    Features original = read_cost(direct_placement(in_cells_), Access::of(run.selection())).features;
    add(estimate.seconds, share, original);
    // Hashing is reading without decoding. It is paid once, and leaves the page cache warm for the rest.
    for (const auto feature : {pb::Feature::DIRECT_INFLATED_BYTES, pb::Feature::DIRECT_DEFLATED_BYTES,
                               pb::Feature::DIRECT_UNFILTERED_BYTES})
      original[feature] = 0;
    if (pieces_[0].needs_proof)
      add(estimate.seconds, (found.array.filters.empty() ? 1 : 0.5) * (1 - proven_share()), original);
    return estimate;
  }

  Fetch begin(const Run& run, const Storage& storage, const std::optional<Seconds>& rival) const override {
    const StoredArray& array = found.array;
    const Selection& selection = run.selection();
    if (!storage.holds(array.source)) return {};
    const std::shared_ptr<const IndexedArray> stored = stored_.get(found, storage);
    if (!stored->index) return {};
    const auto store = std::make_shared<SourceStore>(stored, cells_, storage);
    if (array.fill_value.empty() && !store->is_written(selection.bounds())) return {};

    std::vector<std::vector<uint64_t>> unproven(pieces_.size());
    std::vector<uint64_t> lacking;
    const auto add_cells = [&](const Box& box, std::vector<uint64_t>& cells) {
      for_each_touched_tile(cells_.grid, selection, box,
                            [&](uint64_t cell, uint64_t) { cells.push_back(cell); });
    };
    share_out(
        selection.bounds(),
        [&](size_t piece, const Box& box) {
          if (pieces_[piece].needs_proof) add_cells(box, unproven[piece]);
        },
        [&](const Box& box) { add_cells(box, lacking); });
    size_t tried = 0;
    size_t changed = 0;
    for (size_t piece = 0; piece < pieces_.size(); ++piece) {
      sort_out(unproven[piece]);
      const auto failed = prove(piece, unproven[piece], stored, storage);
      if (!failed) return {};
      tried += unproven[piece].size();
      changed += failed->size();
      lacking.insert(lacking.end(), failed->begin(), failed->end());
    }
    if (changed > 0 && (changed == tried || (rival && changed > kMostChanged * tried))) return {};
    if (!lacking.empty() && !(found.resources.environment.accelerate && stored->filters)) return {};
    sort_out(lacking);
    return [this, store, lacking = std::move(lacking)](const Selection& part, std::span<const Target> targets,
                                                       std::byte* to) {
      Pipeline& pipeline = found.resources.pipeline;
      for (const Piece& piece : pieces_) {
        if (piece.replica->manifest.layout.region.overlaps(part.bounds()))
          pipeline.read(*piece.replica, part, targets, to);
      }
      store->only = &lacking;
      if (!lacking.empty()) pipeline.read(*store, part, targets, to);
    };
  }

 private:
  enum class Verdict : uint8_t { kUnknown, kSame, kChanged };
  struct Verdicts {
    bool comparable = false;
    std::vector<Verdict> by_cell;
  };

  // Cuts the box into what each piece is the latest to hold, and what is known to be in none.
  template <class Held, class Lacking>
  void share_out(const Box& bounds, const Held& held, const Lacking& lacking) const {
    std::vector<Box> open{bounds};
    for (size_t piece = pieces_.size(); piece-- > 0;) {
      const Layout& layout = pieces_[piece].replica->manifest.layout;
      std::vector<Box> left;
      for (const Box& box : open) {
        for (const Box& rest : box.without(layout.region)) left.push_back(rest);
        if (!box.overlaps(layout.region)) continue;
        const Box part = box.intersection(layout.region);
        held(piece, part);
        for (const Box& outdated : layout.outdated) {
          if (outdated.overlaps(part)) lacking(outdated.intersection(part));
        }
      }
      open.swap(left);
    }
    for (const Box& box : open) lacking(box);
  }

  void add(Seconds& total, double share, const Features& features) const {
    const Seconds more = predict(found.route->coefficients, features);
    total.storage += share * more.storage;
    total.fetch += share * more.fetch;
  }

  double proven_share() const { return std::min(1.0, static_cast<double>(proven_) / cells_.tiles_per_field); }

  // The cells that have changed. Nothing if the piece is of an array that is stored in another way.
  std::optional<std::vector<uint64_t>> prove(size_t piece, const std::vector<uint64_t>& cells,
                                             const std::shared_ptr<const IndexedArray>& stored,
                                             const Storage& storage) const {
    if (!pieces_[piece].needs_same_encoding) return std::vector<uint64_t>();
    Verdicts& known = verdicts_[piece];
    std::vector<uint64_t> changed;
    std::vector<uint64_t> unknown;
    bool comparable = false;
    {
      const Lock lock;
      comparable = known.comparable;
      for (const uint64_t cell : cells) {
        const Verdict verdict = known.by_cell.empty() ? Verdict::kUnknown : known.by_cell[cell];
        if (verdict != Verdict::kSame) (verdict == Verdict::kChanged ? changed : unknown).push_back(cell);
      }
    }
    if (comparable && unknown.empty()) return changed;
    const Replica& held = *pieces_[piece].replica;
    const Hasher hasher(stored, storage, held.manifest.id);
    if (!comparable && !hasher.can_compare_with(held.manifest.hashes)) return std::nullopt;
    const std::vector<uint64_t> more = hasher.changed_among(
        unknown, found.resources.home.get([hasher, unknown, held = pieces_[piece].replica] {
          return hasher.recorded(unknown, held->manifest.hashes, held->folder);
        }));
    changed.insert(changed.end(), more.begin(), more.end());
    if (stored->cache_id == 0 || cells_.tiles_per_field > kMaxRememberedCells) return changed;
    const Lock lock;
    known.comparable = true;
    known.by_cell.resize(cells_.tiles_per_field);
    for (const uint64_t cell : unknown) known.by_cell[cell] = Verdict::kSame;
    for (const uint64_t cell : more) known.by_cell[cell] = Verdict::kChanged;
    proven_ += unknown.size();
    return changed;
  }

  const std::vector<Piece> pieces_;
  const Tiling cells_;
  Layout as_if_whole_;
  Dataset in_cells_;
  LazyIndex stored_;
  mutable std::vector<Verdicts> verdicts_;  // needs the lock
  mutable std::atomic<uint64_t> proven_ = 0;
};

bool fits(const Replica& replica, const StoredArray& array) {
  const StoredArray* held = std::get_if<StoredArray>(&replica.contents);
  return held != nullptr && !replica.manifest.layout.is_sorted() &&
         held->element_bytes == array.element_bytes && held->shape.size() == array.shape.size();
}

// The same version of the same file, under another of its names.
bool is_hard_link(const Dataset& held, const StoredArray& array) {
  return held.source.is_same_version(array.source) && held.address == array.address;
}

std::vector<Piece> earlier_pieces(Candidates& found) {
  std::vector<Piece> pieces;
  for (const EarlierReplica& earlier : found.route->earlier_replicas) {
    found.absence = Fallback::SOURCE_CHANGED;
    fault_of([&] {
      const auto replica = open_replica(found.resources.home, earlier.id);
      const Manifest& manifest = replica->manifest;
      if (manifest.id != earlier.id || !fits(*replica, found.array) || manifest.hashes.encoding == 0) return;
      const bool trusted = is_hard_link(manifest.dataset, found.array) ||
                           (earlier.append_only && found.array.has_only_grown_since(manifest.dataset));
      if (trusted || !manifest.hashes.left_out) pieces.push_back({replica, !trusted, true});
      found.array.stored_bytes = manifest.dataset.stored_bytes;
      found.array.decode_factor = manifest.dataset.decode_factor;
      found.array.storage_factor = manifest.dataset.storage_factor;
    });
  }
  return pieces;
}

void add_pieced(Candidates& found) {
  const StoredArray& array = found.array;
  if (array.needs_library) {
    if (!found.route->earlier_replicas.empty()) found.absence = Fallback::SOURCE_CHANGED;
    return;
  }
  std::vector<Piece> pieces = earlier_pieces(found);
  for (const ListedReplica& listed : found.route->replicas) {
    const auto replica = listed.pieced && listed.address == array.address
                             ? open_listed(listed, found.resources.home)
                             : nullptr;
    if (!replica || !fits(*replica, array) || !std::get<StoredArray>(replica->contents).is_same(array))
      continue;
    found.learn_from(std::get<StoredArray>(replica->contents));
    pieces.push_back({replica, false, false});
  }
  std::sort(pieces.begin(), pieces.end(),
            [](auto& a, auto& b) { return a.replica->manifest.generation < b.replica->manifest.generation; });
  std::map<uint64_t, std::vector<Piece>> families;
  for (const Piece& piece : pieces) {
    const Manifest& manifest = piece.replica->manifest;
    families[manifest.supplements != 0 ? manifest.supplements : manifest.id].push_back(piece);
  }
  if (!array.chunk.empty() && product(array.chunk) > kMaxTileBytes / array.element_bytes) return;
  for (auto& [id, family] : families)
    found.all.push_back(std::make_unique<PiecedCandidate>(found, std::move(family)));
}

const Registered<CandidateKind> kPiecedKind({add_pieced});

}  // namespace
}  // namespace sds
