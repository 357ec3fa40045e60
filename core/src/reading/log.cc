#include "core/src/reading/log.h"

#include <unistd.h>

#include <cmath>
#include <cstdio>

#include "core/src/filters/filter.h"
#include "core/src/kernels/checksum.h"
#include "core/src/os/appending.h"

namespace sds {
namespace {

std::string quoted(std::string_view text) {
  std::string result = "\"";
  for (const char c : text) {
    char escape[5] = {c};
    if (static_cast<unsigned char>(c) < ' ' || c == '"' || c == '\\')
      std::snprintf(escape, sizeof escape, "\\x%02x", c);
    result += escape;
  }
  return result + '"';
}

std::string described(const Selection& selection) {
  if (selection.elements() == 0) return "none";
  std::string result;
  if (selection.kind() != Selection::Kind::kSlab) {
    result = std::to_string(selection.pieces()) +
             (selection.kind() == Selection::Kind::kPoints ? "-points-in" : "-blocks-in");
  }
  const Box& bounds = selection.bounds();
  for (size_t a = 0; a < bounds.size.size(); ++a) {
    result += (a == 0 ? "[" : ",") + std::to_string(bounds.start[a]) + ":" + std::to_string(bounds.end(a));
    if (const uint64_t stride = selection.typical_piece()[a].stride; stride > 1)
      result += ":" + std::to_string(stride);
  }
  return result + "]";
}

std::string microseconds(double seconds) {
  return std::to_string(std::llround(std::min(seconds, 1e9) * 1e6));
}

}  // namespace

void log_read(const std::string& path, const Part& part) {
  const Outcome& outcome = part.outcome;
  std::string line = "pid=" + std::to_string(getpid());
  if (part.array)
    line += " source=" + quoted(part.array->array.source.path) + " dataset=" + quoted(part.array->array.name);
  if (part.selection != nullptr) line += " selection=" + described(*part.selection);
  if (outcome.from == Outcome::From::kReplica) {
    line += " from=replica replica=" + hexadecimal(outcome.replica);
  } else {
    line += std::string(" from=original reason=") + pb::kFallbackNames[static_cast<size_t>(outcome.reason)];
  }
  if (outcome.from == Outcome::From::kSource) line += " accelerated=yes";
  if (const uint64_t chunks = take_count_of_decoded_chunks())
    line += " decoded_chunks=" + std::to_string(chunks);
  if (outcome.replica_seconds > 0) {
    line += " predicted_original_us=" + microseconds(outcome.original_seconds) +
            " predicted_replica_us=" + microseconds(outcome.replica_seconds);
  }
  append_to_file(path.c_str(), line + " took_us=" + microseconds(part.seconds) + "\n");
}

}  // namespace sds
