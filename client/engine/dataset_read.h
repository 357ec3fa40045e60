// One dataset's share of an intercepted call, as a request of one part.
#pragma once

#include "client/engine/chunks.h"
#include "client/engine/delivery.h"
#include "client/engine/registry.h"

namespace sds {

// For the length of the call, on the caller's thread.
class DatasetRead final : public Caller {
 public:
  DatasetRead() {}  // "= default" would zero all of it under value-initialization

  // Has SDS read it if that is better, and never throws.
  void try_serving(Registry& registry);
  // Takes what is behind the identifier. `time` moves on if finding that out took long.
  void identify(Registry& registry, bool afresh = false);
  // Whether the part now has its selection.
  bool understand_selection();
  // Whether the file's Python object has failed under SDS. Its exception is then the read's.
  bool has_raised() const;
  Request request() {
    return {*this,
            {&part, 1},
            time,
            members_.share(),
            members_.only(),
            collective,
            false,
            faster_,
            handle && handle->location.parallel};
  }

  Hdf5* hdf5;
  Arguments arguments;
  bool collective;
  double time;
  bool is_new = false;  // its identifier
  bool is_skipped;      // as its array has allowed
  std::shared_ptr<const Handle> handle;
  Part part;

 private:
  bool has_variable_strings() const { return part.array->refusal == Fallback::VARIABLE_LENGTH_TYPE; }
  Obstacle obstacle_to_all(OpenDatasets& open_datasets);
  bool is_in_file();

  std::shared_ptr<const Storage> storage_of(const Part& /*part*/) override;
  void check(const Replica* replica) override;
  Fetch resolve(const Selection& selection) override;
  LibraryChunks* library_chunks() override;
  Obstacle deliver(const Part& part, const Candidate& candidate, Fetcher& fetcher) override;

  std::optional<bool> understood_;  // whether `file_` is valid; unset until that is needed
  std::optional<bool> is_in_file_;
  const Storage* storage_ = nullptr;  // that a candidate was last tried on
  Request::Faster faster_ = Request::Faster::kUnknown;
  Dataspace file_;
  MemberChoice members_;
  std::optional<DatasetChunks> chunks_;
};

}  // namespace sds
