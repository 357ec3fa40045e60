#include "core/src/os/control_groups.h"

#include "core/src/os/file.h"

namespace sds {

GroupLimit tightest_limit(const std::string& controller,
                          const std::function<double(const std::string&, bool)>& read) {
  GroupLimit limit;
  const std::string groups = read_kernel_file("/proc/self/cgroup");
  for (const std::string_view line : split(groups, '\n')) {
    const size_t slash = std::min(line.find('/'), line.size());
    const std::string_view head = line.substr(0, slash);
    const bool modern = head == "0::";
    if (!modern && head.find(controller + ":") == std::string_view::npos &&
        head.find(controller + ",") == std::string_view::npos)
      continue;
    const std::string root = modern ? "/sys/fs/cgroup" : "/sys/fs/cgroup/" + controller;
    if (!modern || limit.own_group.empty()) limit.own_group = root + std::string(line.substr(slash));
    for (std::string_view group = line.substr(slash); true; group = group.substr(0, group.rfind('/'))) {
      if (const double value = read(root + std::string(group), modern); value > 0) {
        limit.value = std::min(limit.value, value);
        if (limit.limited_group.empty()) limit.limited_group = root + std::string(group);
      }
      if (group.empty()) break;
    }
  }
  return limit;
}

double first_number(const std::string& path) {
  return std::strtoll(read_kernel_file(path).c_str(), nullptr, 10);
}

}  // namespace sds
