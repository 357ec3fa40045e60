// One intercepted read of a netCDF-3 variable, as a request of one part.
#pragma once

#include "client/engine/netcdf/open_file.h"

namespace sds {

// For the length of the call, on the caller's thread.
class VariableRead final : public Caller {
 public:
  VariableRead(const NetcdfCall& call, NetcdfVariable& variable) : call_(call), variable_(variable) {}

  // Gives the part its candidates and its selection, or the reason why it has none.
  void prepare(double time);
  // Has SDS read it if that is better.
  void try_serving(double time);
  Request request(double time) { return {*this, {&part, 1}, time}; }

  Part part;

 private:
  int memory_type() const { return call_.type != 0 ? call_.type : variable_.type; }
  bool understand_selection();
  bool is_slower_than_it_looks();

  std::shared_ptr<const Storage> storage_of(const Part& /*part*/) override {
    return call_.file.known->storage;
  }
  Obstacle deliver(const Part& part, const Candidate& candidate, Fetcher& fetcher) override;

  const NetcdfCall& call_;
  NetcdfVariable& variable_;
  Selection selection_;
  bool is_strided_ = false;
};

}  // namespace sds
