#include "core/src/reading/router.h"

#include "core/src/os/lock.h"

namespace sds {
namespace {

using Offer = Choice::Offer;

void allow_for_cache(Offer& offer, const Offer& original) {
  const History& history = *offer.candidate->history;
  offer.repeats = !offer.estimate.cached.size.empty() && !history.cached.size.empty() &&
                  history.cached.contains(offer.estimate.bounds);
  offer.seconds = offer.estimate.seconds;
  const double loading = offer.seconds.storage + offer.seconds.fetch;
  // What SDS has not decoded is not worth decoding while there is a replica.
  if (!offer.repeats || loading <= 0 ||
      (!history.served_last && &offer != &original && !offer.candidate->replica))
    return;
  const double unpaid = history.served_last ? 0 : std::max(0.0, 1 - history.missed_savings / loading);
  offer.seconds.storage *= unpaid;
  offer.seconds.fetch *= unpaid;
}

// HDF5's comes first, then any other of the original, and then the replicas' from the fastest on.
void collect_offers(Choice& choice, const Request& request) {
  choice.offers.reserve(choice.candidates->all.size());
  for (const auto& candidate : choice.candidates->all) {
    Offer& offer = choice.offers.emplace_back();
    offer.candidate = candidate.get();
    offer.estimate = candidate->estimate(request);
    if (request.steps == 1 || candidate->place_in_series()) continue;
    const Seconds each = offer.estimate.seconds;
    offer.estimate.seconds = {request.steps * each.storage, request.steps * each.fetch,
                              request.steps * each.call};
    offer.estimate.cached = {};
  }
  {
    const Lock lock;
    for (Offer& offer : choice.offers) allow_for_cache(offer, choice.offers[0]);
  }
  std::sort(choice.offers.begin() + 1, choice.offers.end(), [](auto& a, auto& b) {
    return std::pair(a.candidate->replica != nullptr, a.seconds.cold()) <
           std::pair(b.candidate->replica != nullptr, b.seconds.cold());
  });
}

Fallback begin_read(const Candidate& candidate, const Request& request, const Seconds* rival, Fetch& fetch) {
  if (candidate.replica && !candidate.found.resources.home.is_answering())
    return Fallback::HOME_NOT_ANSWERING;
  History& history = *candidate.history;
  bool checked = false;
  {
    const Lock lock;
    if (const Fallback obstacle = history.obstacle(); obstacle != Fallback::SERVED) return obstacle;
    // The route has the manifest too, and the index names its replica. So this is not worth two requests.
    checked = history.manifest_checked || candidate.listed_manifest.empty() ||
              !candidate.found.resources.home.is_local();
  }
  if (request.library != nullptr && !request.library->is_in_file()) return Fallback::OPEN_FOR_WRITING;
  const Fallback outcome = outcome_of([&] {
    if (!checked && read_manifest(candidate.replica->folder) != candidate.listed_manifest)
      throw Damaged("the manifest is another replica's");
    fetch = candidate.begin(request, rival);
  });
  if (checked && outcome == Fallback::SERVED) return outcome;
  const Lock lock;
  history.manifest_checked = history.manifest_checked || outcome == Fallback::SERVED;
  history.note(outcome);
  return outcome;
}

bool is_able(const Offer& offer) { return offer.estimate.refusal == Fallback::SERVED; }

void choose_replica(Choice& choice, const Request& request, const Seconds& original, bool always) {
  choice.original_seconds = original.cold();
  const auto is_eligible = [&](const Offer& offer) {
    return is_able(offer) && (always || is_better(offer.seconds, original));
  };
  const auto is_unexplained = [&] {
    return choice.outcome == Fallback::NO_REPLICA || choice.outcome == Fallback::OUTSIDE_REGION;
  };
  for (auto offer = choice.offers.begin() + 1, end = choice.offers.end(); offer != end; ++offer) {
    if (!offer->candidate->replica) continue;
    if (!is_able(*offer)) {
      if (choice.outcome == Fallback::NO_REPLICA) choice.outcome = offer->estimate.refusal;
      continue;
    }
    if (is_unexplained()) {
      choice.outcome = Fallback::ORIGINAL_IS_CHEAPER;
      choice.replica_seconds = offer->seconds.cold();
    }
    if (!is_eligible(*offer)) continue;
    const auto next = std::find_if(offer + 1, end, is_eligible);
    const Seconds* rival = next != end ? &next->seconds : always ? nullptr : &original;
    if (const Fallback outcome = begin_read(*offer->candidate, request, rival, choice.fetch);
        outcome != Fallback::SERVED) {
      choice.outcome = outcome;
    } else if (!choice.fetch) {
      choice.search_failed = true;
    } else {
      choice.outcome = Fallback::SERVED;
      choice.candidate = offer->candidate;
      choice.replica_seconds = offer->seconds.cold();
      return;
    }
  }
}

}  // namespace

Choice choose(std::shared_ptr<const Candidates> candidates, const Request& request, bool always) {
  Choice choice;
  choice.candidates = std::move(candidates);
  if (request.selection.elements() > 0 &&
      choice.candidates->array.has_undefined_in(request.selection.bounds())) {
    choice.outcome = Fallback::UNWRITTEN_DATA;
    return choice;
  }
  collect_offers(choice, request);
  const bool direct =
      choice.offers.size() > 1 && !choice.offers[1].candidate->replica && is_able(choice.offers[1]);
  const Offer& original = choice.offers[direct ? 1 : 0];
  choose_replica(choice, request, original.seconds, always);
  if (choice.candidate == nullptr && direct &&
      begin_read(*original.candidate, request, nullptr, choice.fetch) == Fallback::SERVED && choice.fetch)
    choice.candidate = original.candidate;
  return choice;
}

Fallback Choice::read(const Selection& part, std::span<const Target> targets, std::byte* to) const noexcept {
  const Fallback result = outcome_of([&] { fetch(part, targets, to); });
  const Lock lock;
  candidate->history->note(result);
  return result;
}

void remember(const Choice& choice, double seconds) {
  for (const Offer& offer : choice.offers) {
    History& history = *offer.candidate->history;
    history.served_last =
        choice.candidate != nullptr ? offer.candidate == choice.candidate : &offer == &choice.offers.front();
    history.missed_savings =
        offer.repeats ? history.missed_savings + std::max(0.0, seconds - offer.estimate.seconds.call) : 0;
    if (!offer.repeats && offer.estimate.refusal == Fallback::SERVED) history.cached = offer.estimate.cached;
  }
}

}  // namespace sds
