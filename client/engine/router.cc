#include "client/engine/router.h"

#include <cmath>
#include <span>
#include <system_error>

#include "core/src/checksum.h"
#include "core/src/file.h"

namespace sds {
namespace {

using pb::Fallback;

// The unit in which HDF5 loads a dataset: a chunk, or about what fills the sieve buffer.
Dims cell_of(const Dataset& dataset) {
  if (!dataset.chunk.empty()) return dataset.chunk;
  Dims cell = dataset.shape;
  uint64_t room = kSieveBytes / dataset.element_bytes;
  for (size_t a = cell.size(); a-- > 0;) {
    cell[a] = std::clamp<uint64_t>(room, 1, cell[a]);
    room /= dataset.shape[a];
  }
  return cell;
}

void round_out(const Box& box, const Dims& cell, const Dims* origin, Box& rounded) {
  rounded = box;
  for (size_t a = 0; a < cell.size(); ++a) {
    const uint64_t before = (box.start[a] - (origin != nullptr ? (*origin)[a] : 0)) % cell[a];
    rounded.start[a] -= before;
    rounded.size[a] = ceil_div(before + box.size[a], cell[a]) * cell[a];
  }
}

// Where the dataset's bytes begin in each record of the replica, if that holds them.
std::optional<uint64_t> place_in(const Manifest& manifest, const Dataset& dataset) {
  const Dataset& held = manifest.dataset;
  if (!(held.source == dataset.source)) return std::nullopt;
  if (!held.group) {
    const bool same = held.address == dataset.address && held.shape == dataset.shape &&
                      held.element_bytes == dataset.element_bytes;
    return same ? std::optional<uint64_t>(0) : std::nullopt;
  }
  const uint64_t row_bytes = product(dataset.shape) / dataset.shape[0] * dataset.element_bytes;
  for (const Member& member : held.members) {
    if (member.address == dataset.address && member.bytes == row_bytes && held.shape[0] == dataset.shape[0])
      return member.offset;
  }
  return std::nullopt;
}

}  // namespace

bool Router::follow(const std::shared_ptr<const Route>& route, const Dataset& dataset,
                    const std::string& home) {
  if (route == route_) return !candidates_.empty();
  route_ = route;
  candidates_.clear();
  for (size_t i = 0; route && i < route->replicas.size(); ++i) {
    if (route->replicas[i].address != dataset.address && !route->replicas[i].sorted) continue;
    Manifest manifest;
    try {
      manifest = decode_manifest(route->replicas[i].manifest);
    } catch (const Damaged&) {
      continue;
    }
    const auto record_offset = place_in(manifest, dataset);
    if (!record_offset) continue;
    // A manifest knows more of the dataset than the engine has asked for, unless it is a group's.
    if (candidates_.empty() || !manifest.dataset.group) {
      original_ = std::make_unique<Dataset>(manifest.dataset.group ? dataset : manifest.dataset);
      original_->chunk_cache_bytes = dataset.chunk_cache_bytes;
      original_cell_ = cell_of(*original_);
    }
    if (candidates_.empty()) candidates_.emplace_back();
    std::string folder = home + "/replicas/" + hexadecimal(manifest.id);
    candidates_.emplace_back().replica =
        std::make_shared<const Replica>(std::move(folder), std::move(manifest));
    candidates_.back().encoded = route->replicas[i].manifest;
    candidates_.back().record_offset = *record_offset;
  }
  return !candidates_.empty();
}

Seconds Router::estimate(Candidate& candidate, const Access& access) const {
  const Manifest* manifest = candidate.replica ? &candidate.replica->manifest : nullptr;
  const Placement placement =
      manifest != nullptr ? candidate.replica->placement(route_->tile_cache_bytes)
                          : Placement{*original_, nullptr, route_->striping, original_->chunk_cache_bytes};
  const Cost cost = read_cost(placement, access);
  candidate.predicted = predict(route_->coefficients, cost.features);
  candidate.repeats = !candidate.loaded.size.empty() && candidate.loaded.contains(access.bounds);
  if (cost.footprint > placement.cache_bytes || access.pieces > 1) {
    candidate.loaded = {};
    candidate.repeats = false;
  } else if (!candidate.repeats) {
    round_out(access.bounds, manifest != nullptr ? manifest->layout.tile : original_cell_,
              manifest != nullptr ? &manifest->layout.region.start : nullptr, candidate.loaded);
  }

  Seconds seconds = candidate.predicted;
  const double loading = seconds.storage + seconds.fetch;
  if (!candidate.repeats || loading <= 0) return seconds;
  const double unpaid = candidate.served_last ? 0 : std::max(0.0, 1 - candidate.forgone / loading);
  seconds.storage *= unpaid;
  seconds.fetch *= unpaid;
  return seconds;
}

bool Router::check_manifest(Candidate& candidate) {
  if (candidate.trust == Candidate::Trust::kUnchecked) {
    bool intact = false;
    try {
      intact = read_manifest(candidate.replica->folder) == candidate.encoded;
    } catch (const Damaged&) {
    } catch (const std::system_error& error) {
      if (is_shortage(error)) throw;
    }
    candidate.trust = intact ? Candidate::Trust::kChecked : Candidate::Trust::kDamaged;
  }
  return candidate.trust == Candidate::Trust::kChecked;
}

// The cost grows with the share of the table that has to be looked through, which only the search finds out.
void Router::try_sorted(const Question& question, const Seconds& to_beat, ReplicaReader& reader,
                        RowFinder& finder, Choice& choice) {
  constexpr double kSearchTrips = 3;
  constexpr double kSecondsPerRow = 5e-9;  // of looking a row number up among the wanted ones
  for (Candidate& candidate : std::span(candidates_).subspan(1)) {
    const Replica& replica = *candidate.replica;
    if (!replica.manifest.layout.sorted) continue;
    std::vector<uint64_t> rows = whole_rows(question.selection, original_->shape);
    if (rows.empty() || (original_->shape.size() > 1 && question.members.count > 0) ||
        !check_manifest(candidate))
      continue;
    const uint64_t all = original_->shape[0];
    const auto seconds_for = [&](uint64_t count) {
      Access access = Access::of(Selection(Slab(1, Range::dense(0, count))));
      const uint64_t bytes = question.members.count > 0
                                 ? question.members.bytes
                                 : product(original_->shape) / all * original_->element_bytes;
      access.members = {std::max<uint64_t>(1, question.members.count) + 1,
                        bytes + replica.fields.end()[-2].bytes};
      return predict(route_->coefficients, read_cost(replica.placement(0), access).features);
    };
    const Seconds least = seconds_for(1);
    const Seconds whole = seconds_for(all);
    const double share =
        std::min((0.8 * to_beat.cold() - kSearchTrips * least.cold()) / (whole.cold() + all * kSecondsPerRow),
                 (to_beat.warm() - kSearchTrips * least.warm()) / (whole.warm() + all * kSecondsPerRow));
    const double most = question.always && !choice.replica ? HUGE_VAL : share * all;
    if (!choice.replica) choice.outcome = Fallback::ORIGINAL_IS_CHEAPER;
    if (!(most >= rows.size())) continue;
    const std::vector<uint64_t>* positions = nullptr;
    const Fallback outcome =
        reading([&] { positions = finder.find(reader, replica, std::move(rows), most); });
    if (outcome == Fallback::DAMAGED_REPLICA) candidate.trust = Candidate::Trust::kDamaged;
    if (outcome != Fallback::SERVED && !choice.replica) choice.outcome = outcome;
    choice.rows_are_scattered = positions == nullptr;
    if (positions != nullptr)
      choice = {Fallback::SERVED, candidate.replica,      choice.original_seconds, 0,
                *positions,       candidate.record_offset};
    finder.trim();
    if (positions != nullptr) return;
  }
}

Choice Router::choose(const Question& question, ReplicaReader& reader, RowFinder& finder) {
  const Selection& selection = question.selection;
  Choice choice;
  if (candidates_.empty()) return choice;  // another thread has just found the route gone
  const bool nothing = selection.elements() == 0;
  if (!nothing && original_->has_undefined_in(selection.bounds())) return {Fallback::UNWRITTEN_DATA, nullptr};
  Access access = Access::of(selection);
  access.processes = question.processes;
  access.collective = question.collective;
  access.members = question.members;
  const Seconds original = nothing ? Seconds{} : estimate(candidates_[0], access);
  choice.original_seconds = original.cold();
  Seconds best = original;
  for (Candidate& candidate : std::span(candidates_).subspan(1)) {
    candidate.repeats = false;
    if (candidate.replica->manifest.layout.sorted) continue;
    if (choice.outcome == Fallback::NO_REPLICA) choice.outcome = Fallback::OUTSIDE_REGION;
    if (!nothing && !candidate.replica->manifest.layout.region.contains(access.bounds)) continue;
    const Seconds seconds = nothing ? Seconds{} : estimate(candidate, access);
    if (choice.replica && seconds.cold() >= choice.replica_seconds) continue;
    if (!question.always && !is_better(seconds, original)) {
      if (choice.outcome == Fallback::OUTSIDE_REGION)
        choice = {Fallback::ORIGINAL_IS_CHEAPER, nullptr, original.cold(), seconds.cold()};
    } else if (check_manifest(candidate)) {
      choice = {Fallback::SERVED, candidate.replica, original.cold(), seconds.cold()};
      best = seconds;
    } else if (!choice.replica) {
      choice.outcome = Fallback::DAMAGED_REPLICA;
    }
  }
  if (!nothing && selection.kind() != Selection::Kind::kSlab)
    try_sorted(question, best, reader, finder, choice);
  return choice;
}

void Router::settle(const Replica* served_by, double seconds) {
  for (Candidate& candidate : candidates_) {
    candidate.served_last = candidate.replica.get() == served_by;
    candidate.forgone =
        candidate.repeats ? candidate.forgone + std::max(0.0, seconds - candidate.predicted.call) : 0;
  }
}

void Router::distrust(const Replica* replica) {
  for (Candidate& candidate : candidates_) {
    if (candidate.replica.get() == replica) candidate.trust = Candidate::Trust::kDamaged;
  }
}

}  // namespace sds
