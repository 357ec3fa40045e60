// HDF5 converts strings byte by byte, and searches its cache for each one of variable length. These do the
// same faster. All of it needs a Quiet.
#pragma once

#include "client/engine/delivery.h"

namespace sds {

// Between strings of one fixed size, with different padding.
class Repadding {
 public:
  static std::optional<Repadding> between(const Hdf5& hdf5, Id from, Id to);

  void apply(std::byte* strings, uint64_t count) const;

 private:
  Repadding(size_t bytes, int from, int to) : bytes_(bytes), from_(from), to_(to) {}

  size_t bytes_;
  int from_;
  int to_;
};

// Whether the read is of strings that HDF5 would have to repad, and of so many that this takes its time.
bool repads_many_strings(const Hdf5& hdf5, const Arguments& arguments, uint64_t bytes);

// Whether SDS gains at reading these strings of variable length: they are many, and lie close together.
bool are_many_strings(const Selection& selection);

// Turns the references that a fetcher reads into strings for the program to free.
class VariableStrings final : public Fetcher {
 public:
  // Whether HDF5 would give the same.
  static bool can_deliver(const Hdf5& hdf5, const Arguments& arguments);

  VariableStrings(Fetcher& references, const Storage& storage, const StoredArray& array)
      : references_(references), storage_(storage), array_(array) {}

  bool read(const Selection& part, std::span<const Target> targets, std::byte* to) noexcept override;
  bool has_failed() const { return has_failed_; }

 private:
  Fetcher& references_;
  const Storage& storage_;
  const StoredArray& array_;
  bool has_failed_ = false;
};

}  // namespace sds
