#include "core/src/tracing/pattern_table.h"

#include <bit>
#include <numeric>

#include "core/src/formats/wire.h"
#include "core/src/kernels/checksum.h"

namespace sds {

size_t PatternTable::add(const Observation& observation, int process) {
  const Slab& piece = observation.selection.typical_piece();
  const Box& bounds = observation.selection.bounds();
  uint64_t key = pattern_key(piece, observation.selection.pieces());
  if (observation.members.count > 0) key = checksum(&observation.members, sizeof observation.members, key);
  key += std::bit_width(observation.steps_at_once) * 0x9e3779b97f4a7c15;
  const KeyColumn* sifted_by = observation.key;
  if (sifted_by != nullptr) {
    if (sifted_by->dataset.empty()) key += sifted_by->address;
    for (const std::string* name : {&sifted_by->dataset, &sifted_by->member})
      key = checksum(name->data(), name->size(), key);
  }
  if (last_ == nullptr || last_->pattern.key != key) last_ = &entries_[key];
  Pattern& pattern = last_->pattern;
  size_t growth = 0;
  if (pattern.axes.empty()) {
    std::vector<Pattern::Axis> axes;
    for (size_t a = 0; a < piece.size(); ++a) {
      static_cast<pb::Axis&>(axes.emplace_back()) = {.length = piece[a].length,
                                                     .stride = piece[a].stride,
                                                     .block = piece[a].block,
                                                     .low = bounds.start[a],
                                                     .high = bounds.end(a),
                                                     .first = bounds.start[a]};
    }
    last_->last_start.assign(bounds.start.begin(), bounds.start.end());
    pattern.key = key;
    pattern.pieces = observation.selection.pieces();
    pattern.steps_at_once = observation.steps_at_once;
    pattern.members = observation.members.count;
    pattern.member_bytes = observation.members.bytes;
    if (sifted_by != nullptr)
      std::tie(pattern.key_dataset, pattern.key_member, pattern.key_address) =
          std::tie(sifted_by->dataset, sifted_by->member, sifted_by->address);
    pattern.axes = std::move(axes);
    growth = sizeof(Entry) + 96 + pattern.axes.capacity() * (sizeof(Pattern::Axis) + sizeof(uint64_t));
    growth += pattern.key_dataset.size() + pattern.key_member.size();
  }
  if (pattern.reads == 0) changed_.push_back(&pattern);
  if (last_->process != process) pattern.visitors = 1;
  last_->process = process;
  last_->declined = observation.outcome.reason == Fallback::ORIGINAL_IS_CHEAPER;
  const bool redirected = observation.outcome.from == Outcome::From::kReplica;
  const bool accelerated = observation.outcome.from == Outcome::From::kSource;
  count_reads(*last_, 1, observation.seconds);
  pattern.redirected += redirected;
  pattern.redirected_seconds += redirected ? observation.seconds : 0;
  if (redirected) pattern.replica = observation.outcome.replica;
  pattern.accelerated += accelerated;
  pattern.accelerated_seconds += accelerated ? observation.seconds : 0;
  pattern.processes = observation.processes;
  pattern.ranks_per_core = observation.ranks_per_core;
  pattern.collective = observation.collective;
  follow_position(*last_, bounds);
  return growth;
}

void PatternTable::repeat_last(double reads, double seconds) {
  Pattern& pattern = last_->pattern;
  if (pattern.reads == 0) changed_.push_back(&pattern);
  count_reads(*last_, reads, seconds);
  pattern.moves += last_->moved ? reads : 0;
  if (last_->stepped != nullptr) last_->stepped->steps += reads;
}

void PatternTable::count_reads(Entry& entry, double reads, double seconds) {
  Pattern& pattern = entry.pattern;
  pattern.reads += reads;
  pattern.seconds += seconds;
  pattern.declined += entry.declined ? reads : 0;
  pattern.declined_seconds += entry.declined ? seconds : 0;
}

void PatternTable::follow_position(Entry& entry, const Box& bounds) {
  size_t moved_axes = 0;
  size_t moved = 0;
  uint64_t step = 0;
  for (size_t a = 0; a < entry.last_start.size(); ++a) {
    Pattern::Axis& axis = entry.pattern.axes[a];
    const uint64_t start = bounds.start[a];
    axis.low = std::min(axis.low, start);
    axis.high = std::max(axis.high, bounds.end(a));
    if (axis.alignment != 1) axis.alignment = std::gcd(axis.alignment, start);
    axis.places |= uint64_t{1} << (start * 0x9e3779b97f4a7c15 >> 58);
    if (start == entry.last_start[a]) continue;
    ++moved_axes;
    moved = a;
    step = std::max(start, entry.last_start[a]) - std::min(start, entry.last_start[a]);
    entry.last_start[a] = start;
  }
  entry.moved = moved_axes > 0;
  entry.stepped = nullptr;
  entry.pattern.moves += entry.moved;
  // A loop goes on to the neighbour, or keeps its step.
  if (moved_axes == 1 && (step == bounds.size[moved] || step == entry.last_step)) {
    entry.stepped = &entry.pattern.axes[moved];
    entry.stepped->steps += 1;
    entry.stepped->step = step;
  }
  if (moved_axes == 1) entry.last_step = step;
}

void PatternTable::clear_counts(Pattern& pattern) {
  pattern.reads = pattern.seconds = pattern.redirected = pattern.redirected_seconds = 0;
  pattern.moves = pattern.visitors = pattern.declined = pattern.declined_seconds = 0;
  pattern.accelerated = pattern.accelerated_seconds = 0;
  for (Pattern::Axis& axis : pattern.axes) axis.steps = 0;
}

TracedDataset::TracedDataset(Dataset dataset) {
  dataset.members.clear();
  dataset.filter_parameters.clear();
  dataset.fill_value.clear();
  encoded = wire::encode(dataset);
}

}  // namespace sds
