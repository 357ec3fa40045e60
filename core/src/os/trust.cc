#include "core/src/os/trust.h"

#include <sys/stat.h>
#include <unistd.h>

#include <climits>
#include <cstring>

#include "core/src/os/env.h"

namespace sds {

bool is_trusted_home(const std::string& home) {
  struct stat status {};
  for (const char* part : {"", "/routes", "/replicas"}) {
    if (Env::get().stat((home + part).c_str(), &status) != 0) continue;
    const bool own = status.st_uid == geteuid();
    const bool member = status.st_gid == getegid() || group_member(status.st_gid) != 0;
    const bool shared = member && (status.st_mode & S_IXGRP) != 0 && (status.st_mode & S_ISGID) != 0;
    const bool by_root = status.st_uid == 0 && (member || (status.st_mode & S_IWGRP) == 0);
    const bool by_group = member && (status.st_mode & S_IWGRP) != 0;
    if ((status.st_mode & S_IWOTH) != 0 || !(own || shared || by_root || by_group)) return false;
  }
  char path[PATH_MAX];
  if (Env::get().realpath(home.c_str(), path) == nullptr) return true;
  for (char* slash = nullptr; (slash = std::strrchr(path, '/')) != nullptr;) {
    *slash = '\0';
    const bool found = Env::get().stat(slash == path ? "/" : path, &status) == 0;
    if (found && (status.st_mode & (S_IWOTH | S_ISVTX)) == S_IWOTH) return false;
  }
  return true;
}

}  // namespace sds
