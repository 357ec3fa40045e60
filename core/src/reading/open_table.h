// A source's tables, for a caller that evaluates conditions on their rows.
#pragma once

#include "core/src/reading/open_source.h"

namespace sds {

// A replica that holds the whole of a table or of a column.
class TableReplica {
 public:
  TableReplica(std::shared_ptr<OpenSource> source, std::shared_ptr<const Replica> replica,
               std::string manifest, int descriptor)
      : replica(std::move(replica)),
        manifest(std::move(manifest)),
        source_(std::move(source)),
        descriptor_(descriptor) {}

  // Whether a query should use this sorted replica, if it would have to look at so many of its rows.
  bool pays_for(uint64_t rows, bool tests_key) const;
  // Both throw Damaged if the source has changed, and otherwise as the pipeline does.
  std::vector<IndexRecord> read_index(uint64_t field) const;
  void read(const Selection& rows, std::span<const Target> targets, std::byte* to) const;

  std::shared_ptr<const Replica> replica;
  std::string manifest;  // encoded, with the types that only Python understands

 private:
  Pipeline& pipeline_if_fresh() const;

  std::shared_ptr<OpenSource> source_;
  int descriptor_;
};

// `descriptor` is the caller's own, and has to stay open while they are used.
std::vector<TableReplica> table_replicas(const std::shared_ptr<OpenSource>& source, int descriptor);

// For more of a table's rows, putting them back in order costs what a sorted replica has saved.
constexpr double kMaxSortedShare = 0.25;

}  // namespace sds
