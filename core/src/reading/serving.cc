#include "core/src/reading/serving.h"

#include "core/src/os/lock.h"
#include "core/src/os/many_files.h"
#include "core/src/reading/open_array.h"
#include "core/src/reading/plan.h"

namespace sds {
namespace {

// One try of a step's candidate.
class Attempt final : public Fetcher {
 public:
  Attempt(const Request& request, const PlanStep& step)
      : run_{request, step.parts}, step_(step), candidate_(*step.candidate) {}

  // False if what is left of the step has to be planned again.
  bool carry_out() {
    if (!guarded([&] { begin(); })) return false;
    if (!fetch_) {
      run_.parts[0].search_failed = run_.parts[0].search_failed || candidate_.replica;
      return fail(run_.parts, std::nullopt);
    }
    if (candidate_.replica && !are_sources_unchanged()) return false;
    const Obstacle fault =
        fault_of([&] { callers_obstacle = run_.request.caller.deliver(run_.parts[0], candidate_, *this); });
    if (fault) callers_obstacle = Fallback::OUT_OF_RESOURCES;
    return !has_failed_;
  }

  bool read(const Selection& part, std::span<const Target> targets, std::byte* to) noexcept override {
    return guarded([&] { fetch_(part, targets, to); });
  }

  Obstacle callers_obstacle;

 private:
  void begin() {
    storage_ = run_.request.caller.storage_of(run_.parts[0]);
    run_.request.caller.check(candidate_.replica.get());
    // The route has the manifest too, and the index names its replica. So this is not worth two requests.
    std::atomic<bool>& is_checked = candidate_.history->manifest_checked;
    if (!is_checked && !candidate_.listed_manifest.empty() && candidate_.found.resources.home.is_local()) {
      if (read_manifest(candidate_.replica->folder) != candidate_.listed_manifest)
        throw Damaged("the manifest is another replica's");
      is_checked = true;
    }
    fetch_ = candidate_.begin(run_, *storage_, step_.rival);
  }

  bool are_sources_unchanged() {
    return guarded([&] {
      for_each_file(run_.parts.size(), [this](size_t number) {
        const Part& part = run_.parts[number];
        const Storage::Version now =
            (number == 0 ? storage_ : run_.request.caller.storage_of(part))->version();
        const bool is_same = part.candidates->array.source.is_same_version(now.source);
        if (!is_same || now.hides_writes)
          fail(run_.parts.subspan(number, 1), is_same ? Fallback::FILE_IN_MEMORY : Fallback::SOURCE_CHANGED);
      });
    });
  }

  // Outcomes are about replicas, so a fault in reading the original is not reported.
  template <class Work>
  bool guarded(const Work& work) noexcept {
    const Obstacle fault = fault_of([&] {
      try {
        work();
      } catch (const Refused& refused) {
        fail(run_.parts, refused.reason);
      }
    });
    if (!fault) return !has_failed_;
    fail(run_.parts, candidate_.replica ? fault : std::nullopt);
    const Lock lock;
    candidate_.history->note_fault(*fault);
    return false;
  }

  bool fail(std::span<Part> parts, Obstacle reported) noexcept {
    has_failed_ = true;
    for (Part& part : parts) {
      if (reported) part.failure = reported;
      part.is_decided = fault_of([&] { part.failed.push_back(candidate_.history.get()); }).has_value();
    }
    return false;
  }

  const Run run_;
  const PlanStep& step_;
  const Candidate& candidate_;
  std::shared_ptr<const Storage> storage_;
  Fetch fetch_;
  std::atomic<bool> has_failed_ = false;
};

void carry_out(const Request& request, PlanStep& step) {
  Part& first = step.parts[0];
  Outcome& outcome = step.outcome;
  const bool from_replica = outcome.from == Outcome::From::kReplica;
  // A sibling's route lists only what the two have in common.
  if (!from_replica && first.has_replicas() && first.array->source->drop_borrowed_route()) {
    first.failed.clear();
    return first.array->prepare(first, request.time);
  }
  if (!from_replica) outcome.reason = first.failure.value_or(outcome.reason);
  if (step.candidate != nullptr) {
    Attempt attempt(request, step);
    if (!attempt.carry_out()) return;
    if (attempt.callers_obstacle) {
      if (from_replica) outcome.reason = *attempt.callers_obstacle;
      std::tie(step.candidate, outcome.from) = std::pair(nullptr, Outcome::From::kLibrary);
    }
  }
  for (Part& part : step.parts)
    std::tie(part.is_decided, part.served_by, part.outcome) = std::tuple(true, step.candidate, outcome);
  first.predictions = std::move(step.predictions);
}

}  // namespace

void serve(const Request& request) {
  for (Plan plan; !(plan = make_plan(request)).empty();) {
    const auto each = [&](size_t step) { carry_out(request, plan[step]); };
    if (!request.in_order) for_each_file(plan.size(), each);
    for (size_t step = 0; request.in_order && step < plan.size(); ++step) each(step);
  }
}

void remember(const Part& part) {
  if (part.is_delivered()) part.served_by->history->storage_errors = 0;
  for (const Prediction& each : part.predictions) {
    History& history = *each.candidate->history;
    history.served_last =
        part.is_delivered() ? each.candidate == part.served_by : &each == part.predictions.data();
    history.missed_savings =
        each.repeats ? history.missed_savings + std::max(0.0, part.seconds - each.estimate.seconds.call) : 0;
    if (!each.repeats && !each.estimate.obstacle) history.cached = each.estimate.cached;
  }
}

}  // namespace sds
