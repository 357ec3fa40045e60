// The control groups of this process, of either version.
#pragma once

#include <functional>
#include <string>

namespace sds {

constexpr double kNoLimit = 0x1p62;  // how version 1 spells it, about

struct GroupLimit {
  double value = kNoLimit;
  std::string own_group;      // its folder; empty if the controller is not mounted
  std::string limited_group;  // the innermost with a limit, if any
};

// The tightest among this process's groups and those above them. `read(folder, is_version_2)` gives one
// group's, or nothing above 0.
GroupLimit tightest_limit(const std::string& controller,
                          const std::function<double(const std::string&, bool)>& read);

// 0 if the file has none.
double first_number(const std::string& path);

}  // namespace sds
