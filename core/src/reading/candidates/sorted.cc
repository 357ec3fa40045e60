// A sorted replica of a table, of which the array is the whole or one column. It serves scattered rows that
// lie close together in it. Only a search finds out whether they do, so its estimate is the best case.
#include <cmath>

#include "core/src/reading/request.h"

namespace sds {
namespace {

constexpr double kSearchTrips = 3;
constexpr double kGathersPerRow = 3;  // of finding a row number among the wanted ones

class SortedCandidate final : public Candidate {
 public:
  SortedCandidate(const Candidates& found, std::shared_ptr<const Replica> replica, uint64_t offset)
      : Candidate(found, std::move(replica)), offset_(offset) {}

  Estimate estimate(const Run& run) const override {
    const Dims& shape = found.array.shape;
    const uint64_t rows = count_whole_rows(run.selection(), shape);
    if (rows == 0 || (shape.size() > 1 && run.request.members.count > 0))
      return {Fallback::NO_REPLICA, {}, {}, {}};
    const auto [start, row] = search_seconds(run);
    return {
        std::nullopt,
        {start.storage + rows * row.storage, start.fetch + rows * row.fetch, start.call + rows * row.call},
        {},
        {}};
  }

  Fetch begin(const Run& run, const Storage& /*storage*/,
              const std::optional<Seconds>& rival) const override {
    const auto [start, row] = search_seconds(run);
    const double most = !rival ? HUGE_VAL
                               : std::min((kClearlyFaster * rival->cold() - start.cold()) / row.cold(),
                                          (rival->warm() - start.warm()) / row.warm());
    std::vector<uint64_t> rows = rows_of(run.selection());
    if (!(most >= rows.size())) return {};
    Resources& resources = found.resources;
    RowFinder::Positions positions =
        resources.row_finder.find(resources.pipeline, *replica, std::move(rows), most);
    if (!positions) return {};
    return [this, positions, done = size_t{0}](const Selection& part, std::span<const Target> targets,
                                               std::byte* to) mutable {
      const uint64_t row_elements = product(found.array.shape) / found.array.shape[0];
      std::vector<Target> in_record;
      for (const Target& t : targets)
        in_record.push_back({offset_ + t.from, t.bytes * row_elements, t.to, t.stride * row_elements});
      const auto first = positions->begin() + done;
      done += part.elements() / row_elements;
      found.resources.pipeline.read(*replica, Selection::points(1, {first, positions->begin() + done}),
                                    in_record, to);
    };
  }

 private:
  // Of a search, and then of each row that it has to go through.
  std::pair<Seconds, Seconds> search_seconds(const Run& run) const {
    const uint64_t bytes =
        run.request.members.count > 0 ? run.request.members.bytes : found.array.row_bytes();
    const auto seconds_for = [&](uint64_t rows) {
      Access access = Access::of(Selection(Slab(1, Range::dense(0, rows))));
      access.members = {std::max<uint64_t>(1, run.request.members.count) + 1,
                        bytes + replica->sort_fields().row_number.bytes};
      return predict(found.route->coefficients, read_cost(replica->placement(0), access).features);
    };
    const uint64_t rows = found.array.shape[0];
    const Seconds one = seconds_for(1);
    const Seconds all = seconds_for(rows);
    const double finding = kGathersPerRow * found.route->coefficients[pb::Feature::GATHERED_ELEMENTS];
    return {{kSearchTrips * one.storage, kSearchTrips * one.fetch, kSearchTrips * one.call},
            {all.storage / rows, all.fetch / rows, all.call / rows + finding}};
  }

  uint64_t offset_;  // of the array's row in each record
};

void add_sorted(Candidates& found) {
  for (const ListedReplica& listed : found.route->replicas) {
    const auto replica = listed.sorted ? open_listed(listed, found.resources.home) : nullptr;
    if (!replica) continue;
    std::optional<uint64_t> offset;
    if (const auto* group = std::get_if<ColumnGroup>(&replica->contents))
      offset = group->offset_of(found.array);
    if (const auto* held = std::get_if<StoredArray>(&replica->contents);
        held != nullptr && held->is_same(found.array)) {
      found.learn_from(*held);
      offset = 0;
    }
    if (offset)
      found.all.emplace_back(std::make_unique<SortedCandidate>(found, replica, *offset))->listed_manifest =
          listed.manifest;
  }
}

const Registered<CandidateKind> kSortedKind({add_sorted});

}  // namespace
}  // namespace sds
