// What a caller asks of the read path, and what the read path asks of it in turn.
#pragma once

#include "core/src/reading/candidate.h"
#include "core/src/reading/library_chunks.h"

namespace sds {

class OpenArray;

// What one candidate is expected to take for a read.
struct Prediction {
  Prediction() {}  // "= default" would zero the boxes under value-initialization

  const Candidate* candidate;
  Estimate estimate;
  bool repeats;     // its cache holds all of this read
  Seconds seconds;  // given that
  Obstacle fault;   // that it has shown before
};

// A selection of one stored array, and its place in the result. A plain read has one part.
struct Part {
  bool has_replicas() const { return candidates && candidates->has_replicas; }
  bool is_delivered() const { return served_by != nullptr; }

  std::shared_ptr<OpenArray> array;      // null if it is not traced
  const Selection* selection = nullptr;  // null if it is not understood
  std::byte* to = nullptr;

  // OpenArray::prepare fills these in.
  std::shared_ptr<const Candidates> candidates;  // null if only the caller's library can serve it
  // If a quick read may go to the library unseen: the elements that it must have, or 0 for any number.
  std::optional<uint64_t> skippable_elements;

  // Serving it fills these in. Until then, the outcome's reason is why it has no replicas.
  Outcome outcome;
  bool is_decided = false;
  const Candidate* served_by = nullptr;
  std::vector<const History*> failed;  // candidates that the next plan leaves out
  Obstacle failure;                    // the last one that the user should hear of
  bool search_failed = false;          // a replica turned out to be slower than it was estimated
  std::vector<Prediction> predictions;
  double seconds = 0;  // the caller times it
};

// Reads from the candidate that was chosen.
class Fetcher {
 public:
  // `part` is all of the selection or the next of its parts. On false, some bytes may have been written.
  virtual bool read(const Selection& part, std::span<const Target> targets, std::byte* to) noexcept = 0;

 protected:
  ~Fetcher() = default;
};

// It alone knows HDF5, netCDF or xarray. For a request of several parts, threads may call it at once.
class Caller {
 public:
  // Of the part's source. It is let go as soon as the part has been read.
  virtual std::shared_ptr<const Storage> storage_of(const Part& part) = 0;
  // Throws Refused if it knows of more than the source's version tells. `replica` is null for the source.
  virtual void check(const Replica* /*replica*/) {}
  // For an array that is made of others: reads it by a request of those. Throws Refused if it cannot.
  virtual Fetch resolve(const Selection& /*selection*/) { return {}; }
  // Null if its library cannot be asked for single chunks.
  virtual LibraryChunks* library_chunks() { return nullptr; }
  // Hands the bytes back in its own terms. It returns an obstacle only if it could not with any candidate.
  virtual Obstacle deliver(const Part& part, const Candidate& candidate, Fetcher& fetcher) {
    const Target whole = Target::whole(candidate.found.array.element_bytes);
    fetcher.read(*part.selection, {&whole, 1}, part.to);
    return std::nullopt;
  }

 protected:
  ~Caller() = default;
};

struct Request {
  Caller& caller;
  std::span<Part> parts;  // those that follow each other in a series must do so in the result too
  double time;            // at which the read began
  MemberShare members = {};
  const Member* only_member = nullptr;  // if it takes just one
  bool collective = false;
  bool in_order = false;  // one part at a time
  // Which of the two reads the source faster, if the caller knows of more than the selection tells.
  enum class Faster { kUnknown, kSds, kLibrary } faster = Faster::kUnknown;
  bool is_by_mpi_io = false;  // so other ranks are likely to read their shares of the array just now
};

// Parts that are read as one. There are several only if they follow each other in a series.
struct Run {
  // Of the first.
  const Selection& selection() const { return *parts[0].selection; }

  const Request& request;
  std::span<Part> parts;
};

}  // namespace sds
