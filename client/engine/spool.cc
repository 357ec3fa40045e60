#include "client/engine/spool.h"

#include <unistd.h>

#include <cinttypes>
#include <cstdio>
#include <span>

#include "client/engine/trace_encoder.h"
#include "core/src/checksum.h"
#include "core/src/clock.h"
#include "core/src/file.h"
#include "core/src/trust.h"

namespace sds {
namespace {

constexpr size_t kBufferBytes = 64 << 10;
constexpr size_t kNameBytes = 48;
constexpr double kShareOfTime = 0.02;     // that flushing may take
constexpr double kBurstSeconds = 0.001;   // that it may take before that share applies
constexpr uint64_t kEagerFlushes = 1000;  // after which there is one a second, to keep the file small
constexpr double kFileSeconds = 600;      // the server takes a file that is much older for finished

}  // namespace

Spool::Output::Output(const std::string& folder) : path_(folder), folder_length_(folder.size()) {
  path_.reserve(folder.size() + kNameBytes);
}

bool Spool::Output::append(std::string_view bytes) {
  if (folder_length_ == 0) return false;
  const bool fresh = path_.size() == folder_length_;
  if (fresh) {
    struct {
      char host[64];
      timespec time;
    } unique{};
    gethostname(unique.host, sizeof unique.host);
    clock_gettime(CLOCK_REALTIME, &unique.time);
    char name[kNameBytes];
    std::snprintf(name, sizeof name, "/%016" PRIx64 "-%d.trace", checksum(&unique, sizeof unique), getpid());
    path_ += name;
  }
  const bool written = append_to_file(path_.c_str(), bytes);
  if (written && fresh) chmod(path_.c_str(), 0640);  // for the server of a shared home, whatever the umask
  if (!written) abandon();
  return written;
}

void Spool::Output::append_outcomes(std::string& buffer, bool last) {
  TraceEncoder(buffer).add_outcomes(outcomes, last);
  if (append(buffer)) outcomes = {};
  buffer.clear();
}

Spool::Spool(const Environment& environment)
    : trace_file_(
          environment.home.empty() || !is_trusted_home(environment.home) ? "" : environment.home + "/spool"),
      report_file_(environment.report_folder) {
  buffer_.reserve(kBufferBytes);
  restart();
}

void Spool::count(pb::Fallback outcome) {
  for (Output* output : {&trace_file_, &report_file_}) ++output->outcomes[static_cast<size_t>(outcome)];
  pending_ = true;
}

PatternTable& Spool::patterns_of(const std::shared_ptr<TracedDataset>& traced) {
  release();
  if (traced->patterns.changed().empty()) changed_.push_back(traced);
  return traced->patterns;
}

void Spool::flush_if_affordable(double time) {
  if (time < next_flush_ && !finished_) return;
  if (time > file_began_ + kFileSeconds) {
    trace_file_.abandon();
    file_began_ = time;
  }
  const double began = now();
  write(finished_);
  const double spent = now() - began;
  if (++flushes_ > kEagerFlushes) {
    next_flush_ = time + std::max(1.0, spent / kShareOfTime);
  } else if (flushes_ > 1) {  // the first one creates the file
    next_flush_ = std::max(next_flush_, time - kBurstSeconds / kShareOfTime) + spent / kShareOfTime;
  }
}

void Spool::flush() {
  if (pending_) write(false);
}

void Spool::finish() {
  if (pending_ || (flushes_ > 0 && !finished_)) write(true);
  finished_ = true;
}

void Spool::write(bool last) {
  TraceEncoder encoder(buffer_);
  for (const auto& traced : std::span(changed_).subspan(flushed_)) {
    for (std::span<Pattern* const> rest = traced->patterns.changed(); !rest.empty();) {
      rest = rest.subspan(encoder.add_activity(traced->dataset, rest, kBufferBytes / 2));
      if (buffer_.size() < kBufferBytes / 2) continue;
      trace_file_.append(buffer_);
      buffer_.clear();
    }
  }
  trace_file_.append_outcomes(buffer_, last);
  report_file_.append_outcomes(buffer_, last);
  if (last) trace_file_.abandon();
  clear_counts();
}

void Spool::clear_counts() {
  for (const auto& traced : std::span(changed_).subspan(flushed_)) traced->patterns.clear_counts();
  flushed_ = changed_.size();
  pending_ = false;
}

void Spool::release() {
  changed_.erase(changed_.begin(), changed_.begin() + flushed_);
  flushed_ = 0;
}

void Spool::restart() {
  clear_counts();
  for (Output* output : {&trace_file_, &report_file_}) {
    output->abandon();
    output->outcomes = {};
  }
  process_ = getpid();
  flushes_ = 0;
  file_began_ = now();
  next_flush_ = 0;
}

}  // namespace sds
