// netCDF-3: CDF-1, 2 and 5. A variable's bytes lie where the header says, and each record is a chunk.
#pragma once

#include "core/src/parsers/parser.h"

namespace sds {

// NumPy's descriptions, in the order of nc_type, which begins at 1.
inline constexpr std::string_view kNetcdf3Types[] = {"'|i1'", "'|S1'", "'>i2'", "'>i4'", "'>f4'", "'>f8'",
                                                     "'|u1'", "'>u2'", "'>u4'", "'>i8'", "'>u8'"};

// The variables in a file's header, numbered as libnetcdf has them.
class Netcdf3Variables {
 public:
  // Throws as a parser does.
  Netcdf3Variables(const Storage& storage, const Source& source);

  size_t size() const { return variables_.size(); }
  // Nothing for one that is empty, has too many axes, or goes on past the file's end.
  std::optional<Dataset> describe(size_t number) const;

 private:
  struct Variable {
    std::string name;
    std::vector<uint64_t> sides;  // 0 for the records
    std::string_view dtype;
    uint64_t address;
  };

  Source source_;
  std::vector<Variable> variables_;
  uint64_t records_ = 0;
  uint64_t record_bytes_ = 0;
};

}  // namespace sds
