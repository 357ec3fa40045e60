// A table whose entries are each defined in a file of their own, which nothing else names.
#pragma once

#include <utility>

namespace sds {

// A global of this type adds its entry when the library is loaded.
template <class Entry>
class Registered : public Entry {
 public:
  explicit Registered(const Entry& entry) : Entry(entry), next_(std::exchange(first_, this)) {}

  // Calls `test` on one entry after another. Returns the first that passes, or null.
  template <class Test>
  static const Entry* find(const Test& test) {
    const Registered* entry = first_;
    while (entry != nullptr && !test(*entry)) entry = entry->next_;
    return entry;
  }

 private:
  static inline constinit const Registered* first_ = nullptr;
  const Registered* next_;
};

}  // namespace sds
