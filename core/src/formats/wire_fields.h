// The fields of protobuf's wire format, with no knowledge of messages. libprotobuf cannot be brought into a
// program, and conda-forge has no header-only codec.
#pragma once

#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>

#include "core/src/os/file.h"

namespace sds::wire {

enum class Type : uint8_t { kVarint = 0, kFixed64 = 1, kBytes = 2, kFixed32 = 5 };

// All of it throws Damaged.
class Reader {
 public:
  explicit Reader(std::string_view bytes) : rest_(bytes) {}

  bool at_end() const { return rest_.empty(); }
  // Goes on to the next field, and returns its number.
  uint32_t next() {
    const uint64_t key = varint();
    if (key >> 3 == 0 || key > UINT32_MAX) fail();
    type_ = Type(key & 7);
    return key >> 3;
  }
  Reader& expect(Type type) {
    if (type_ != type) throw Damaged("it has a field of the wrong type");
    return *this;
  }

  uint64_t varint() {
    uint64_t value = 0;
    for (int shift = 0; shift < 64; shift += 7) {
      const auto byte = static_cast<uint8_t>(take(1)[0]);
      value |= uint64_t{byte & 0x7fU} << shift;
      if (byte < 0x80) return value;
    }
    fail();
  }
  uint64_t fixed64() {
    uint64_t value = 0;
    std::memcpy(&value, take(sizeof value).data(), sizeof value);
    return value;
  }
  std::string_view bytes() { return take(varint()); }
  void skip() {
    switch (type_) {
      case Type::kVarint:
        return static_cast<void>(varint());
      case Type::kFixed64:
        return static_cast<void>(take(8));
      case Type::kBytes:
        return static_cast<void>(bytes());
      case Type::kFixed32:
        return static_cast<void>(take(4));
    }
    fail();
  }

 private:
  [[noreturn]] static void fail() { throw Damaged("it is not a valid message"); }
  std::string_view take(uint64_t count) {
    if (count > rest_.size()) fail();
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(count);
    return taken;
  }

  std::string_view rest_;
  Type type_ = Type::kVarint;
};

// These allocate nothing while `to` has room.

inline void write_varint(std::string& to, uint64_t value) {
  for (; value >= 0x80; value >>= 7) to += static_cast<char>(value | 0x80);
  to += static_cast<char>(value);
}

inline void write_fixed64(std::string& to, uint64_t value) {
  to.append(reinterpret_cast<const char*>(&value), sizeof value);
}

inline void write_key(std::string& to, uint32_t number, Type type) {
  write_varint(to, uint64_t{number} << 3 | static_cast<uint8_t>(type));
}

// A field of whatever `fill` appends. If that is nothing, the field is left out.
template <class Fill>
void write_nested(std::string& to, uint32_t number, const Fill& fill) {
  const size_t field = to.size();
  write_key(to, number, Type::kBytes);
  const size_t start = to.size();
  fill();
  if (to.size() == start) return to.resize(field);
  std::string length;  // too short to be allocated
  write_varint(length, to.size() - start);
  to.insert(start, length);
}

}  // namespace sds::wire
