#include "client/engine/router.h"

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

}  // namespace

bool Router::follow(const std::shared_ptr<const Route>& route, const Dataset& dataset,
                    const std::string& home) {
  if (route == route_) return !candidates_.empty();
  route_ = route;
  candidates_.clear();
  for (size_t i = 0; route && i < route->replicas.size(); ++i) {
    if (route->replicas[i].address != dataset.address) continue;
    Manifest manifest;
    try {
      manifest = decode_manifest(route->replicas[i].manifest);
    } catch (const Damaged&) {
      continue;
    }
    const Dataset& held = manifest.dataset;
    if (!(held.source == dataset.source && held.shape == dataset.shape &&
          held.element_bytes == dataset.element_bytes)) {
      continue;
    }
    if (candidates_.empty()) {
      original_ = std::make_unique<Dataset>(held);
      original_->chunk_cache_bytes = dataset.chunk_cache_bytes;
      original_cell_ = cell_of(held);
      candidates_.emplace_back();
    }
    std::string folder = home + "/replicas/" + hexadecimal(manifest.id);
    candidates_.emplace_back().replica =
        std::make_shared<const Replica>(std::move(folder), std::move(manifest));
    candidates_.back().encoded = route->replicas[i].manifest;
  }
  return !candidates_.empty();
}

Seconds Router::estimate(Candidate& candidate, const Access& access) const {
  const Manifest* manifest = candidate.replica ? &candidate.replica->manifest : nullptr;
  const Placement placement =
      manifest != nullptr
          ? Placement{*original_, &manifest->layout, manifest->striping, route_->tile_cache_bytes}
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

Choice Router::choose(const Selection& selection, uint64_t processes, bool collective, bool always) {
  Choice choice;
  if (candidates_.empty()) return choice;  // another thread has just found the route gone
  const bool nothing = selection.elements() == 0;
  if (!nothing && original_->has_undefined_in(selection.bounds())) return {Fallback::UNWRITTEN_DATA, nullptr};
  Access access = Access::of(selection);
  access.processes = processes;
  access.collective = collective;
  const Seconds original = nothing ? Seconds{} : estimate(candidates_[0], access);
  choice.original_seconds = original.cold();
  choice.outcome = Fallback::OUTSIDE_REGION;
  for (Candidate& candidate : std::span(candidates_).subspan(1)) {
    candidate.repeats = false;
    if (!nothing && !candidate.replica->manifest.layout.region.contains(access.bounds)) continue;
    const Seconds seconds = nothing ? Seconds{} : estimate(candidate, access);
    if (choice.replica && seconds.cold() >= choice.replica_seconds) continue;
    if (!always && !is_better(seconds, original)) {
      if (choice.outcome == Fallback::OUTSIDE_REGION)
        choice = {Fallback::ORIGINAL_IS_CHEAPER, nullptr, original.cold(), seconds.cold()};
    } else if (check_manifest(candidate)) {
      choice = {Fallback::SERVED, candidate.replica, original.cold(), seconds.cold()};
    } else if (!choice.replica) {
      choice.outcome = Fallback::DAMAGED_REPLICA;
    }
  }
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
