// Protobuf's wire format for the structs that proto/generate.py makes. A message may have:
//   check()                 to validate what was decoded, and throw Damaged
//   decode(string_view)     to be decoded in a way of its own
//   kRefusesUnknownFields   where skipping one could give wrong bytes
#pragma once

#include <bit>
#include <stdexcept>

#include "core/src/formats/wire_fields.h"

namespace sds::wire {

// A nested message that is not needed.
struct Skipped {
  void decode(std::string_view /*message*/) {}
};

template <class Message>
void decode_into(std::string_view bytes, Message& message);
template <class Message>
void encode_into(std::string& to, const Message& message);

template <class T>
concept Number = std::is_arithmetic_v<T> || std::is_enum_v<T>;
template <class T>
concept Repeated = !std::is_same_v<T, std::string> && requires(T list) {
  list.pop_back();
};
template <class List>
using ItemOf = std::remove_cvref_t<decltype(*std::declval<List>().begin())>;

template <bool kFixed, class T>
constexpr Type kTypeOf = kFixed || std::is_same_v<T, double> ? Type::kFixed64 : Type::kVarint;

template <bool kFixed, class T>
T read_number(Reader& reader) {
  if constexpr (std::is_same_v<T, double>) {
    return std::bit_cast<double>(reader.fixed64());
  } else {
    return static_cast<T>(kFixed ? reader.fixed64() : reader.varint());
  }
}

template <bool kFixed, class T>
void write_number(std::string& to, T value) {
  if constexpr (std::is_same_v<T, double>) {
    write_fixed64(to, std::bit_cast<uint64_t>(value));
  } else {
    (kFixed ? write_fixed64 : write_varint)(to, static_cast<uint64_t>(value));
  }
}

template <bool kFixed, class T>
void read_field(Reader& reader, T& field) {
  if constexpr (Number<T>) {
    field = read_number<kFixed, T>(reader.expect(kTypeOf<kFixed, T>));
  } else if constexpr (std::is_same_v<T, std::string>) {
    field = reader.expect(Type::kBytes).bytes();
  } else if constexpr (!Repeated<T>) {
    decode_into(reader.expect(Type::kBytes).bytes(), field);
  } else if constexpr (Number<ItemOf<T>>) {
    for (Reader items(reader.expect(Type::kBytes).bytes()); !items.at_end();)
      field.push_back(read_number<kFixed, ItemOf<T>>(items));
  } else {
    read_field<false>(reader, field.emplace_back());
  }
}

template <bool kFixed = false, class List>
void write_numbers(std::string& to, uint32_t number, const List& list) {
  write_nested(to, number, [&] {
    for (const auto item : list) write_number<kFixed>(to, item);
  });
}

// Allocates nothing while `to` has room.
template <bool kFixed = false, class T>
void write_field(std::string& to, uint32_t number, const T& field) {
  if constexpr (Number<T>) {
    if (field == T{}) return;
    write_key(to, number, kTypeOf<kFixed, T>);
    write_number<kFixed>(to, field);
  } else if constexpr (std::is_same_v<T, std::string>) {
    write_nested(to, number, [&] { to += field; });
  } else if constexpr (!Repeated<T>) {
    write_nested(to, number, [&] { encode_into(to, field); });
  } else if constexpr (Number<ItemOf<T>>) {
    write_numbers<kFixed>(to, number, field);
  } else {
    for (const auto& item : field) write_field(to, number, item);
  }
}

template <class Message>
void decode_into(std::string_view bytes, Message& message) {
  if constexpr (requires { message.decode(bytes); }) {
    message.decode(bytes);
  } else {
    for (Reader reader(bytes); !reader.at_end();) {
      const uint32_t found = reader.next();
      bool known = false;
      Message::for_each_field(message,
                              [&]<bool kFixed>(uint32_t number, std::bool_constant<kFixed>, auto& field) {
                                if (known || number != found) return;
                                known = true;
                                read_field<kFixed>(reader, field);
                              });
      if (known) continue;
      if constexpr (requires { Message::kRefusesUnknownFields; }) throw Damaged("it is from a later release");
      reader.skip();
    }
    if constexpr (requires { message.check(); }) message.check();
  }
}

template <class Message>
void encode_into(std::string& to, const Message& message) {
  Message::for_each_field(message, [&]<bool kFixed>(uint32_t number, std::bool_constant<kFixed>,
                                                    auto& field) { write_field<kFixed>(to, number, field); });
}

// Throws Damaged.
template <class Message>
Message decode(std::string_view bytes) {
  Message message;
  try {
    decode_into(bytes, message);
  } catch (const std::length_error&) {
    throw Damaged("it has too many axes");
  }
  return message;
}

template <class Message>
std::string encode(const Message& message) {
  std::string bytes;
  encode_into(bytes, message);
  return bytes;
}

}  // namespace sds::wire
