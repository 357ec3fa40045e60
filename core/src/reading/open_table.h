// A source's tables, for a caller that evaluates conditions on their rows.
#pragma once

#include "core/src/reading/open_source.h"
#include "core/src/storage/storage.h"

namespace sds {

// A replica that holds the whole of a table or of a column.
class TableReplica {
 public:
  TableReplica(std::shared_ptr<OpenSource> source, std::shared_ptr<const Replica> replica,
               std::string manifest, std::shared_ptr<const Storage> storage)
      : replica(std::move(replica)),
        manifest(std::move(manifest)),
        source_(std::move(source)),
        storage_(std::move(storage)) {}

  // Whether a query should use this sorted replica, if it would have to read so many of its rows.
  bool pays_for(uint64_t rows, bool tests_key) const;
  // Both throw Damaged if the source has changed, and otherwise as the pipeline does.
  std::vector<IndexRecord> read_index(uint64_t field) const;
  void read(const Selection& rows, std::span<const Target> targets, std::byte* to) const;

  std::shared_ptr<const Replica> replica;
  std::string manifest;  // encoded, with the types that only Python understands

 private:
  Pipeline& pipeline_if_fresh() const;

  std::shared_ptr<OpenSource> source_;
  std::shared_ptr<const Storage> storage_;
};

std::vector<TableReplica> table_replicas(const std::shared_ptr<OpenSource>& source,
                                         const std::shared_ptr<const Storage>& storage);

// For more of a table's rows, putting them back in order costs what a sorted replica has saved.
constexpr double kMaxSortedShare = 0.25;

}  // namespace sds
