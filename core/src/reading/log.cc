#include "core/src/reading/log.h"

#include <unistd.h>

#include <cmath>
#include <cstdio>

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

void log_read(const std::string& path, const Array* array, const Read& read) {
  const Choice& choice = read.choice;
  std::string line = "pid=" + std::to_string(getpid());
  if (array != nullptr) line += " source=" + quoted(array->source.path) + " dataset=" + quoted(array->name);
  if (read.selection != nullptr) line += " selection=" + described(*read.selection);
  if (choice.outcome == pb::Fallback::SERVED) {
    line += " from=replica replica=" + hexadecimal(choice.candidate->replica->manifest.id);
  } else {
    line += std::string(" from=original reason=") + pb::kFallbackNames[static_cast<size_t>(choice.outcome)];
  }
  if (choice.is_direct()) line += " accelerated=yes";
  if (choice.replica_seconds > 0) {
    line += " predicted_original_us=" + microseconds(choice.original_seconds) +
            " predicted_replica_us=" + microseconds(choice.replica_seconds);
  }
  append_to_file(path.c_str(), line + " took_us=" + microseconds(read.seconds) + "\n");
}

}  // namespace sds
