// Adds to a trace or a log. It never throws, allocates or raises a signal, so it may run while the process
// exits.
#pragma once

#include <cstdint>
#include <string_view>

namespace sds {

// A descriptor that stays open between appends, where an open is a request to a server.
struct KeptFile {
  int descriptor = -1;
  uint64_t device = 0;
  uint64_t inode = 0;
  uint64_t path = 0;  // its checksum
  uint64_t bytes = 0;
};

struct Appending {
  bool for_group = false;  // a new file is readable by its group, whatever the umask
  bool keep_open = false;
};

// If `kept` is another file's, that is closed.
bool append_to_file(const char* path, std::string_view bytes, Appending how, KeptFile& kept) noexcept;
bool append_to_file(const char* path, std::string_view bytes, Appending how = {}) noexcept;

}  // namespace sds
