// Traces for `sds run`, which would take half as long again if it imported protobuf.
#include <nanobind/stl/map.h>
#include <nanobind/stl/tuple.h>

#include "core/binding/common.h"
#include "core/src/formats/seal.h"
#include "core/src/formats/wire.h"

namespace sds {
namespace {

// With no checks, since a read counts even if its dataset cannot be costed.
using NamedDataset =
    pb::Dataset<Sizes, pb::Source, wire::Skipped, wire::Skipped, wire::Skipped, wire::Skipped>;
using Trace = pb::Trace<pb::Activity<NamedDataset, Pattern>, pb::Refusal>;

struct TraceSums {
  double add(const nb::bytes& stored) {
    double lifetime = 0;
    try {
      for (std::string_view rest = view(stored); !is_unfinished(Format::kTrace, rest);) {
        const auto trace = wire::decode<Trace>(unseal(Format::kTrace, rest));
        add_trace(trace);
        lifetime += trace.startup_seconds + trace.elapsed_seconds;
      }
    } catch (const Damaged&) {  // what came before still counts
    }
    return lifetime;
  }

  void add_trace(const Trace& trace) {
    for (size_t i = 0; i < std::min(outcomes.size(), trace.outcomes.size()); ++i)
      outcomes[i] += trace.outcomes[i];
    accelerated += trace.accelerated;
    read_seconds += trace.read_seconds;
    served_seconds += trace.served_seconds;
    refusals.insert(refusals.end(), trace.refusals.begin(), trace.refusals.end());
    for (const auto& [dataset, patterns] : trace.activities) {
      for (const Pattern& pattern : patterns) {
        traced_reads += pattern.reads;
        original_seconds[{dataset.source.path, dataset.address, pattern.key}] +=
            pattern.seconds - pattern.redirected_seconds;
      }
    }
  }

  std::array<uint64_t, pb::kFallbackCount> outcomes{};
  uint64_t accelerated = 0;
  double read_seconds = 0;
  double served_seconds = 0;
  double traced_reads = 0;
  std::vector<pb::Refusal> refusals;
  std::map<std::tuple<std::string, uint64_t, uint64_t>, double> original_seconds;
};

auto listed_patterns(const TraceSums& sums) {
  std::vector<std::tuple<nb::bytes, uint64_t, uint64_t, double>> listed;
  for (const auto& [pattern, seconds] : sums.original_seconds) {
    const auto& [path, address, key] = pattern;
    listed.emplace_back(bytes_of(path), address, key, seconds);
  }
  return listed;
}

}  // namespace

void bind_traces(nb::module_& m) {
  m.attr("FALLBACK_NAMES") =
      std::vector<std::string>(std::begin(pb::kFallbackNames), std::end(pb::kFallbackNames));
  nb::class_<pb::Refusal>(m, "Refusal")
      .def_prop_ro("path", [](const pb::Refusal& self) { return bytes_of(self.path); })
      .def_prop_ro("dataset", [](const pb::Refusal& self) { return bytes_of(self.dataset); })
      .def_prop_ro("reason", [](const pb::Refusal& self) { return static_cast<uint32_t>(self.reason); })
      .def_ro("reads", &pb::Refusal::reads)
      .def_ro("seconds", &pb::Refusal::seconds);
  nb::class_<TraceSums>(m, "TraceSums")
      .def(nb::init<>())
      .def("add", &TraceSums::add, "stored"_a, "Takes a trace file, and returns the seconds that it covers.")
      .def_ro("outcomes", &TraceSums::outcomes)
      .def_ro("accelerated", &TraceSums::accelerated)
      .def_ro("read_seconds", &TraceSums::read_seconds)
      .def_ro("served_seconds", &TraceSums::served_seconds, "Of the redirected and the accelerated reads.")
      .def_ro("traced_reads", &TraceSums::traced_reads, "Those in the patterns, which may be a sample.")
      .def_ro("refusals", &TraceSums::refusals, nb::rv_policy::copy)
      .def_prop_ro("patterns", &listed_patterns,
                   "The path, address and key of each, and the seconds of its reads from the original.");
}

}  // namespace sds
