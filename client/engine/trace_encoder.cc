#include "client/engine/trace_encoder.h"

#include <protozero/pbf_builder.hpp>

#include "core/src/seal.h"

namespace sds {
namespace {

template <class Tag>
using Builder = protozero::pbf_builder<Tag>;

void encode(const Source& source, Builder<pb::Source>&& to) {
  to.add_bytes(pb::Source::path, source.path);
  to.add_uint64(pb::Source::inode, source.inode);
  to.add_uint64(pb::Source::size, source.size);
  to.add_int64(pb::Source::mtime_ns, source.mtime_ns);
  to.add_int64(pb::Source::ctime_ns, source.ctime_ns);
}

void encode(const Dataset& dataset, Builder<pb::Dataset>&& to) {
  encode(dataset.source, {to, pb::Dataset::source});
  to.add_uint64(pb::Dataset::address, dataset.address);
  to.add_bytes(pb::Dataset::name, dataset.name);
  to.add_packed_uint64(pb::Dataset::shape, dataset.shape.begin(), dataset.shape.end());
  to.add_uint64(pb::Dataset::element_bytes, dataset.element_bytes);
  to.add_packed_uint64(pb::Dataset::chunk, dataset.chunk.begin(), dataset.chunk.end());
  to.add_packed_uint64(pb::Dataset::filters, dataset.filters.begin(), dataset.filters.end());
  to.add_uint64(pb::Dataset::chunk_cache_bytes, dataset.chunk_cache_bytes);
}

void encode(const Pattern::Axis& axis, Builder<pb::Axis>&& to) {
  to.add_uint64(pb::Axis::length, axis.length);
  to.add_uint64(pb::Axis::stride, axis.stride);
  to.add_uint64(pb::Axis::block, axis.block);
  to.add_uint64(pb::Axis::low, axis.low);
  to.add_uint64(pb::Axis::high, axis.high);
  to.add_uint64(pb::Axis::alignment, axis.alignment);
  if (axis.steps == 0) return;
  to.add_double(pb::Axis::steps, axis.steps);
  to.add_uint64(pb::Axis::step, axis.step);
}

void encode(const Pattern& pattern, Builder<pb::Pattern>&& to) {
  to.add_fixed64(pb::Pattern::key, pattern.key);
  for (const Pattern::Axis& axis : pattern.axes) encode(axis, {to, pb::Pattern::axes});
  to.add_double(pb::Pattern::pieces, pattern.pieces);
  to.add_double(pb::Pattern::reads, pattern.reads);
  to.add_double(pb::Pattern::seconds, pattern.seconds);
  to.add_double(pb::Pattern::redirected, pattern.redirected);
  to.add_double(pb::Pattern::redirected_seconds, pattern.redirected_seconds);
  to.add_double(pb::Pattern::moves, pattern.moves);
  to.add_double(pb::Pattern::visitors, pattern.visitors);
  to.add_uint64(pb::Pattern::processes, pattern.processes);
  to.add_bool(pb::Pattern::collective, pattern.collective);
  if (pattern.members.count > 0) {
    to.add_uint64(pb::Pattern::members, pattern.members.count);
    to.add_uint64(pb::Pattern::member_bytes, pattern.members.bytes);
  }
  if (!pattern.key_dataset.empty()) {
    to.add_bytes(pb::Pattern::key_dataset, pattern.key_dataset);
    to.add_bytes(pb::Pattern::key_member, pattern.key_member);
  }
}

template <class Fill>
void add_sealed(std::string& buffer, const Fill& fill) {
  const size_t start = buffer.size();
  buffer.append(kSealBytes, '\0');
  Builder<pb::Trace> trace(buffer);
  fill(trace);
  seal_in_place(Format::kTrace, std::span(buffer).subspan(start));
}

}  // namespace

size_t TraceEncoder::add_activity(const Dataset& dataset, std::span<Pattern* const> patterns, size_t limit) {
  size_t taken = 0;
  add_sealed(buffer_, [&](Builder<pb::Trace>& trace) {
    Builder<pb::Activity> activity(trace, pb::Trace::activities);
    encode(dataset, {activity, pb::Activity::dataset});
    do {
      encode(*patterns[taken], {activity, pb::Activity::patterns});
    } while (++taken < patterns.size() && buffer_.size() < limit);
  });
  return taken;
}

void TraceEncoder::add_outcomes(std::span<const uint64_t> outcomes, bool last) {
  add_sealed(buffer_, [&](Builder<pb::Trace>& trace) {
    trace.add_packed_uint64(pb::Trace::outcomes, outcomes.begin(), outcomes.end());
    trace.add_bool(pb::Trace::last, last);
  });
}

}  // namespace sds
