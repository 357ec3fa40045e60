#include "core/src/reading/plan.h"

#include "core/src/os/lock.h"

namespace sds {
namespace {

void allow_for_cache(Prediction& prediction, bool is_library) {
  const History& history = *prediction.candidate->history;
  const Estimate& estimate = prediction.estimate;
  prediction.repeats = !estimate.cached.size.empty() && !history.cached.size.empty() &&
                       history.cached.contains(estimate.bounds);
  Seconds& seconds = prediction.seconds = estimate.seconds;
  const double loading = seconds.storage + seconds.fetch;
  // What SDS has not decoded is not worth decoding while there is a replica.
  if (!prediction.repeats || loading <= 0 ||
      (!history.served_last && !is_library && !prediction.candidate->replica))
    return;
  const double unpaid = history.served_last ? 0 : std::max(0.0, 1 - history.missed_savings / loading);
  seconds.storage *= unpaid;
  seconds.fetch *= unpaid;
}

// The library's comes first, then any other of the original, and then the replicas' from the fastest on.
std::vector<Prediction> predict_each(const Run& run) {
  const Candidates& found = *run.parts[0].candidates;
  std::vector<Prediction> all;
  all.reserve(found.all.size());
  for (const auto& candidate : found.all) {
    Prediction& prediction = all.emplace_back();
    prediction.candidate = candidate.get();
    prediction.estimate = candidate->estimate(run);
    const double times = run.parts.size();
    if (times == 1 || candidate->place_in_series()) continue;
    const Seconds each = prediction.estimate.seconds;
    prediction.estimate.seconds = {times * each.storage, times * each.fetch, times * each.call};
    prediction.estimate.cached = {};
  }
  {
    const Lock lock;
    for (Prediction& prediction : all) {
      allow_for_cache(prediction, &prediction == all.data());
      const bool is_cut_off = prediction.candidate->replica && !found.resources.home.is_answering();
      prediction.fault = is_cut_off ? Fallback::HOME_NOT_ANSWERING
                                    : prediction.candidate->history->obstacle(run.request.time);
    }
  }
  std::sort(all.begin() + 1, all.end(), [](auto& a, auto& b) {
    return std::pair(a.candidate->replica != nullptr, a.seconds.cold()) <
           std::pair(b.candidate->replica != nullptr, b.seconds.cold());
  });
  return all;
}

// Only a report depends on this.
Fallback why_none_of(std::span<const Prediction> replicas, Fallback absence) {
  Fallback reason = replicas.empty() ? absence : Fallback::NO_REPLICA;
  for (const Prediction& each : replicas) {
    const Fallback own = each.estimate.obstacle.value_or(Fallback::ORIGINAL_IS_CHEAPER);
    if (reason != Fallback::ORIGINAL_IS_CHEAPER && own != Fallback::NO_REPLICA) reason = own;
  }
  return reason != Fallback::NO_REPLICA && absence == Fallback::SOURCE_CHANGED ? absence : reason;
}

PlanStep plan_run(const Run& run) {
  const Part& first = run.parts[0];
  const Candidates& found = *first.candidates;
  if (run.selection().elements() > 0 && found.array.has_undefined_in(run.selection().bounds()))
    return {.parts = run.parts, .outcome = {.reason = Fallback::UNWRITTEN_DATA}};
  PlanStep step{.parts = run.parts, .predictions = predict_each(run)};
  const std::vector<Prediction>& all = step.predictions;
  const auto replicas =
      std::ranges::find_if(all, [](auto& each) { return each.candidate->replica != nullptr; });
  const auto is_left = [&](const Prediction& each) {
    return !each.estimate.obstacle && std::ranges::count(first.failed, each.candidate->history.get()) == 0;
  };
  const bool is_direct = replicas > all.begin() + 1 && is_left(all[1]) && !all[1].fault;
  const Prediction& original = all[is_direct ? 1 : 0];
  const bool always = found.resources.environment.routing == Environment::Routing::kAlways;
  const auto wins = [&](const Prediction& each) {
    return is_left(each) && (always || is_better(each.seconds, original.seconds));
  };

  Outcome& outcome = step.outcome;
  outcome.reason = why_none_of({replicas, all.end()}, first.outcome.reason);
  outcome.original_seconds = original.seconds.cold();
  for (auto each = replicas; each != all.end(); ++each) {
    if (outcome.replica_seconds == 0 && !each->estimate.obstacle)
      outcome.replica_seconds = each->seconds.cold();
    if (!wins(*each)) continue;
    if (each->fault) {
      outcome.reason = *each->fault;
      continue;
    }
    const auto next = std::find_if(each + 1, all.end(), wins);
    if (next != all.end() || !always) step.rival = next != all.end() ? next->seconds : original.seconds;
    step.candidate = each->candidate;
    outcome = {Outcome::From::kReplica, Fallback::SERVED, each->candidate->replica->manifest.id,
               outcome.original_seconds, each->seconds.cold()};
    return step;
  }
  if (is_direct)
    std::tie(step.candidate, outcome.from) = std::pair(original.candidate, Outcome::From::kSource);
  return step;
}

bool is_pending(const Part& part) { return part.candidates && !part.is_decided; }

// Whether each replica holds a series, and has this part right behind the one before.
bool continues(const Part& part, const Part& before) {
  if (!is_pending(part) || !part.has_replicas() || !before.has_replicas() || part.failed != before.failed)
    return false;
  const Candidates& mine = *part.candidates;
  const Candidates& theirs = *before.candidates;
  if (mine.all.size() != theirs.all.size() || !mine.array.undefined.empty()) return false;
  const Range& rows = part.selection->typical_piece()[0];
  const Range& earlier = before.selection->typical_piece()[0];
  for (size_t i = 0; i < mine.all.size(); ++i) {
    if (mine.all[i]->replica != theirs.all[i]->replica) return false;
    if (!mine.all[i]->replica) continue;
    const auto place = mine.all[i]->place_in_series();
    const auto last = theirs.all[i]->place_in_series();
    if (!place || !last) return false;
    const bool follows = place->new_axis
                             ? place->first == last->first + 1 && part.selection == before.selection
                             : mine.array.continues_first_axis && rows.stride == 1 && earlier.stride == 1 &&
                                   place->first + rows.start == last->first + earlier.start + earlier.length;
    if (!follows) return false;
  }
  return true;
}

}  // namespace

Plan make_plan(const Request& request) {
  const std::span<Part> parts = request.parts;
  Plan plan;
  for (size_t first = 0, end = 1; first < parts.size(); first = end++) {
    if (!is_pending(parts[first])) continue;
    while (end < parts.size() && continues(parts[end], parts[end - 1])) ++end;
    plan.push_back(plan_run({request, parts.subspan(first, end - first)}));
    if (end == first + 1 || plan.back().outcome.from == Outcome::From::kReplica) continue;
    plan.pop_back();
    for (size_t each = first; each < end; ++each) plan.push_back(plan_run({request, parts.subspan(each, 1)}));
  }
  return plan;
}

}  // namespace sds
