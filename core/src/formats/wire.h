// Protobuf's wire format for the structs that proto/generate.py makes, through protozero. A message may have:
//   check()                 to validate what was decoded, and throw Damaged
//   decode(string_view)     to be decoded in a way of its own
//   kRefusesUnknownFields   where skipping one could give wrong bytes
#pragma once

#include <protozero/pbf_reader.hpp>
#include <protozero/pbf_writer.hpp>
#include <string>
#include <string_view>

#include "core/src/os/file.h"

namespace sds::wire {

// A nested message that is not needed.
struct Skipped {
  void decode(std::string_view /*message*/) {}
};

template <class Message>
void decode_into(std::string_view bytes, Message& message);
template <class Message>
void encode_into(protozero::pbf_writer& writer, const Message& message);

template <class T>
concept Number = std::is_arithmetic_v<T> || std::is_enum_v<T>;
template <class T>
concept Repeated = !std::is_same_v<T, std::string> && requires(T list) {
  list.pop_back();
};
template <class List>
using ItemOf = std::remove_cvref_t<decltype(*std::declval<List>().begin())>;

// protozero only asserts the wire type.
inline protozero::pbf_reader& expect(protozero::pbf_reader& reader, protozero::pbf_wire_type type) {
  if (reader.wire_type() != type) throw Damaged("it has a field of the wrong type");
  return reader;
}

template <bool kFixed, class T>
void read_field(protozero::pbf_reader& reader, T& field) {
  using enum protozero::pbf_wire_type;
  if constexpr (std::is_same_v<T, double>) {
    field = expect(reader, fixed64).get_double();
  } else if constexpr (Number<T>) {
    field =
        static_cast<T>(kFixed ? expect(reader, fixed64).get_fixed64() : expect(reader, varint).get_uint64());
  } else if constexpr (!Repeated<T>) {
    const protozero::data_view view = expect(reader, length_delimited).get_view();
    if constexpr (std::is_same_v<T, std::string>) {
      field.assign(view.data(), view.size());
    } else {
      decode_into({view.data(), view.size()}, field);
    }
  } else if constexpr (std::is_same_v<ItemOf<T>, double>) {
    for (const double item : expect(reader, length_delimited).get_packed_double()) field.push_back(item);
  } else if constexpr (kFixed) {
    for (const uint64_t item : expect(reader, length_delimited).get_packed_fixed64()) field.push_back(item);
  } else if constexpr (Number<ItemOf<T>>) {
    for (const uint64_t item : expect(reader, length_delimited).get_packed_uint64()) field.push_back(item);
  } else {
    read_field<false>(reader, field.emplace_back());
  }
}

// Allocates nothing while the writer's buffer has room.
template <bool kFixed = false, class T>
void write_field(protozero::pbf_writer& writer, uint32_t number, const T& field) {
  if constexpr (std::is_same_v<T, double>) {
    if (field != 0) writer.add_double(number, field);
  } else if constexpr (Number<T>) {
    const auto value = static_cast<uint64_t>(field);
    if (value != 0) kFixed ? writer.add_fixed64(number, value) : writer.add_uint64(number, value);
  } else if constexpr (std::is_same_v<T, std::string>) {
    if (!field.empty()) writer.add_bytes(number, field);
  } else if constexpr (!Repeated<T>) {
    protozero::pbf_writer nested(writer, number);
    encode_into(nested, field);
  } else if constexpr (Number<ItemOf<T>>) {
    static_assert(std::is_integral_v<ItemOf<T>>, "the core writes no such lists");
    kFixed ? writer.add_packed_fixed64(number, field.begin(), field.end())
           : writer.add_packed_uint64(number, field.begin(), field.end());
  } else {
    for (const auto& item : field) write_field(writer, number, item);
  }
}

template <class Message>
void decode_into(std::string_view bytes, Message& message) {
  if constexpr (requires { message.decode(bytes); }) {
    message.decode(bytes);
  } else {
    for (protozero::pbf_reader reader(bytes.data(), bytes.size()); reader.next();) {
      bool known = false;
      Message::for_each_field(message,
                              [&]<bool kFixed>(uint32_t number, std::bool_constant<kFixed>, auto& field) {
                                if (known || number != reader.tag()) return;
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
void encode_into(protozero::pbf_writer& writer, const Message& message) {
  Message::for_each_field(message,
                          [&]<bool kFixed>(uint32_t number, std::bool_constant<kFixed>, auto& field) {
                            write_field<kFixed>(writer, number, field);
                          });
}

// Throws Damaged.
template <class Message>
Message decode(std::string_view bytes) {
  Message message;
  try {
    decode_into(bytes, message);
  } catch (const protozero::exception&) {
    throw Damaged("it is not a valid message");
  } catch (const std::length_error&) {
    throw Damaged("it has too many axes");
  }
  return message;
}

template <class Message>
std::string encode(const Message& message) {
  std::string bytes;
  protozero::pbf_writer writer(bytes);
  encode_into(writer, message);
  return bytes;
}

}  // namespace sds::wire
