#include "client/engine/router.h"

#include <cmath>
#include <span>
#include <system_error>

#include "core/src/checksum.h"
#include "core/src/clock.h"
#include "core/src/file.h"

namespace sds {
namespace {

using pb::Fallback;

constexpr int kFailuresBeforePause = 3;  // as failing storage may be slow to fail

void note_outcome(Standing& standing, Fallback outcome) {
  if (outcome == Fallback::DAMAGED_REPLICA) standing.trust = Standing::Trust::kDamaged;
  standing.failures = outcome == Fallback::STORAGE_ERROR ? standing.failures + 1 : 0;
  if (standing.failures > 0) standing.retry_at = now() + 1;
}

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

bool is_same(const Dataset& a, const Dataset& b) {
  return a.source == b.source && a.address == b.address && a.shape == b.shape &&
         a.element_bytes == b.element_bytes;
}

bool has_room_for(const Dataset& merged, uint64_t first, const Dataset& step) {
  const bool new_axis = merged.shape.size() > step.shape.size();
  return merged.element_bytes == step.element_bytes && first < merged.shape[0] &&
         (new_axis ? 1 : step.shape[0]) <= merged.shape[0] - first &&
         std::equal(merged.shape.begin() + 1, merged.shape.end(), step.shape.begin() + (new_axis ? 0 : 1),
                    step.shape.end());
}

// Where the dataset's bytes begin in each record of the replica, if that holds them.
std::optional<uint64_t> place_in(const Manifest& manifest, const Dataset& dataset) {
  const Dataset& held = manifest.dataset;
  if (!held.group) return is_same(held, dataset) ? std::optional<uint64_t>(0) : std::nullopt;
  if (!(held.source == dataset.source)) return std::nullopt;
  const uint64_t row_bytes = product(dataset.shape) / dataset.shape[0] * dataset.element_bytes;
  for (const Member& member : held.members) {
    if (member.address == dataset.address && member.bytes == row_bytes && held.shape[0] == dataset.shape[0])
      return member.offset;
  }
  return std::nullopt;
}

}  // namespace

// `described` is a manifest's account of the dataset, which has more than the engine asks HDF5 for. A group's
// has none.
Router::Candidate& Router::add(std::shared_ptr<const Replica> replica, const Dataset* described,
                               const Dataset& dataset) {
  if (candidates_.empty() || described != nullptr) {
    original_ = std::make_unique<Dataset>(described != nullptr ? *described : dataset);
    original_->chunk_cache_bytes = dataset.chunk_cache_bytes;
    original_cell_ = cell_of(*original_);
  }
  if (candidates_.empty()) candidates_.emplace_back();
  candidates_.emplace_back().replica = std::move(replica);
  return candidates_.back();
}

void Router::add_steps(const Series& series, const Dataset& dataset) {
  if (!series.replica) {
    absence_ = series.problem;
    incomplete_ = incomplete_ || series.problem != Fallback::DAMAGED_REPLICA;
    return;
  }
  const uint64_t fingerprint = dataset.fingerprint();
  for (const Step& step : series.replica->manifest.steps_of(dataset.source.key())) {
    if (step.fingerprint != fingerprint ||
        !has_room_for(series.replica->manifest.dataset, step.first, dataset))
      continue;
    Dataset held = dataset;
    held.stored_bytes = step.stored_bytes;
    held.undefined = step.undefined;
    Candidate& candidate = add(series.replica, &held, dataset);
    candidate.standing = series.standing;
    candidate.first_step = step.first;
  }
}

bool Router::follow(const std::shared_ptr<const Route>& route, const Dataset& dataset,
                    const std::string& home, SeriesTable& series) {
  if (route == route_ && !incomplete_) return !candidates_.empty();
  incomplete_ = false;
  route_ = route;
  candidates_.clear();
  absence_ = Fallback::NO_REPLICA;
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
    std::string folder = home + "/replicas/" + hexadecimal(manifest.id);
    const auto replica = std::make_shared<const Replica>(std::move(folder), std::move(manifest));
    const Dataset& held = replica->manifest.dataset;
    Candidate& candidate = add(replica, held.group ? nullptr : &held, dataset);
    candidate.encoded = route->replicas[i].manifest;
    candidate.record_offset = *record_offset;
  }
  for (size_t i = 0; route && i < route->merged.size(); ++i) {
    const uint64_t address = i < route->merged_addresses.size() ? route->merged_addresses[i] : 0;
    if (address == 0 || address == dataset.address)
      add_steps(series.open(route->merged[i], route, home), dataset);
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
  candidate.repeats =
      !candidate.standing->loaded.size.empty() && candidate.standing->loaded.contains(access.bounds);
  if (cost.footprint > placement.cache_bytes || access.pieces > 1) {
    candidate.standing->loaded = {};
    candidate.repeats = false;
  } else if (!candidate.repeats) {
    round_out(access.bounds, manifest != nullptr ? manifest->layout.tile : original_cell_,
              manifest != nullptr ? &manifest->layout.region.start : nullptr, candidate.standing->loaded);
  }

  Seconds seconds = candidate.predicted;
  const double loading = seconds.storage + seconds.fetch;
  if (!candidate.repeats || loading <= 0) return seconds;
  const double unpaid =
      candidate.standing->served_last ? 0 : std::max(0.0, 1 - candidate.standing->forgone / loading);
  seconds.storage *= unpaid;
  seconds.fetch *= unpaid;
  return seconds;
}

Fallback Router::check_manifest(Candidate& candidate) {
  Standing& standing = *candidate.standing;
  if (standing.trust == Standing::Trust::kDamaged) return Fallback::DAMAGED_REPLICA;
  if (standing.failures >= kFailuresBeforePause && now() < standing.retry_at) return Fallback::STORAGE_ERROR;
  if (standing.trust == Standing::Trust::kChecked) return Fallback::SERVED;
  const Fallback outcome = reading([&] {
    if (read_manifest(candidate.replica->folder) != candidate.encoded)
      throw Damaged("it is another replica's");
    standing.trust = Standing::Trust::kChecked;
  });
  note_outcome(standing, outcome);
  return outcome;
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
        check_manifest(candidate) != Fallback::SERVED)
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
    note_outcome(*candidate.standing, outcome);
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
  const auto access_of = [&](const Selection& wanted) {
    Access result = Access::of(wanted);
    result.processes = question.processes;
    result.collective = question.collective;
    result.members = question.members;
    return result;
  };
  const Access access = access_of(selection);
  const Seconds original = nothing ? Seconds{} : estimate(candidates_[0], access);
  choice.original_seconds = original.cold();
  Seconds best = original;
  for (Candidate& candidate : std::span(candidates_).subspan(1)) {
    candidate.repeats = false;
    if (candidate.replica->manifest.layout.sorted) continue;
    if (choice.outcome == Fallback::NO_REPLICA) choice.outcome = Fallback::OUTSIDE_REGION;
    const Box& region = candidate.replica->manifest.layout.region;
    const Access within =
        candidate.first_step
            ? access_of(selection.placed(*candidate.first_step, region.size.size() > original_->shape.size()))
            : access;
    if (!nothing && !region.contains(within.bounds)) continue;
    const Seconds seconds = nothing ? Seconds{} : estimate(candidate, within);
    if (choice.replica && seconds.cold() >= choice.replica_seconds) continue;
    if (!question.always && !is_better(seconds, original)) {
      if (choice.outcome == Fallback::OUTSIDE_REGION)
        choice = {Fallback::ORIGINAL_IS_CHEAPER, nullptr, original.cold(), seconds.cold()};
    } else if (const Fallback checked = check_manifest(candidate); checked == Fallback::SERVED) {
      choice = {Fallback::SERVED, candidate.replica, original.cold(), seconds.cold()};
      choice.first_step = candidate.first_step;
      best = seconds;
    } else if (!choice.replica) {
      choice.outcome = checked;
    }
  }
  if (!nothing && selection.kind() != Selection::Kind::kSlab)
    try_sorted(question, best, reader, finder, choice);
  return choice;
}

void Router::settle(const Replica* served_by, double seconds) {
  for (Candidate& candidate : candidates_) {
    candidate.standing->served_last = candidate.replica.get() == served_by;
    candidate.standing->forgone =
        candidate.repeats ? candidate.standing->forgone + std::max(0.0, seconds - candidate.predicted.call)
                          : 0;
  }
}

void Router::note(const Replica* replica, Fallback outcome) {
  for (Candidate& candidate : candidates_) {
    if (candidate.replica.get() == replica) note_outcome(*candidate.standing, outcome);
  }
}

}  // namespace sds
