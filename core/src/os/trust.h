#pragma once

#include <string>

namespace sds {

// Whoever can write a home decides what programs read. So its folders must belong to this user, to root, or
// to a group of this user's that shares it, and nobody else may be able to write or replace them. What does
// not exist passes.
bool is_trusted_home(const std::string& home);

}  // namespace sds
