#include "metadata.hpp"

#include <fmt/core.h>

#include <array>
#include <cmath>

#include "lib/json_walk/json_walk.hpp"

namespace lens::gguf {
namespace {

constexpr std::uint64_t longest_shown_text_bytes = 256;
constexpr std::uint64_t longest_shown_array = 8;
constexpr std::uint64_t max_layers = 512;  // of llama.cpp
constexpr int max_array_depth = 8;

template <class Number>
Value read_number(Cursor& cursor) {
  const auto number = cursor.number<Number>();
  const std::string digits = fmt::format("{}", number);
  if constexpr (std::is_floating_point_v<Number>) {
    return {std::isfinite(number) ? digits : json_walk::quoted(digits)};
  } else {
    return {digits, digits.starts_with('-') ? std::nullopt : std::optional(static_cast<std::uint64_t>(number))};
  }
}

Value read_text(Cursor& cursor) {
  const std::uint64_t length = cursor.count(1);
  if (length > longest_shown_text_bytes) {
    cursor.skip(length);
  } else if (std::string json = json_walk::quoted(cursor.bytes(length)); !json_walk::check(json)) {
    return {.json = std::move(json), .is_text = true};
  }
  return {.json = fmt::format("\"<{} bytes>\"", length), .declared = ""};
}

Value read_boolean(Cursor& cursor) { return {cursor.number<std::uint8_t>() != 0 ? "true" : "false"}; }

Value read_array(Cursor& cursor);

struct ValueType {
  std::string_view plural;
  std::uint64_t least_bytes;
  Value (*read)(Cursor&);
};

// By their ids.
constexpr auto value_types = std::to_array<ValueType>({
    {"integers", 1, read_number<std::uint8_t>},
    {"integers", 1, read_number<std::int8_t>},
    {"integers", 2, read_number<std::uint16_t>},
    {"integers", 2, read_number<std::int16_t>},
    {"integers", 4, read_number<std::uint32_t>},
    {"integers", 4, read_number<std::int32_t>},
    {"floats", 4, read_number<float>},
    {"booleans", 1, read_boolean},
    {"strings", 8, read_text},
    {"arrays", 12, read_array},
    {"integers", 8, read_number<std::uint64_t>},
    {"integers", 8, read_number<std::int64_t>},
    {"floats", 8, read_number<double>},
});

const ValueType& read_type(Cursor& cursor) {
  const auto id = cursor.number<std::uint32_t>();
  if (id < value_types.size()) return value_types[id];
  throw HeaderFault(fmt::format("{} is not a type of value", id), cursor.position() - sizeof id);
}

void skip_items(Cursor& cursor, const ValueType& type, std::uint64_t count, int depth) {
  if (type.read == read_text) {
    for (std::uint64_t i = 0; i < count; ++i) cursor.skip(cursor.count(1));
  } else if (type.read != read_array) {
    cursor.skip(count * type.least_bytes);
  } else if (depth == max_array_depth) {
    throw unsupported(fmt::format("its metadata nests more than {} arrays, which is the limit", max_array_depth));
  } else {
    for (std::uint64_t i = 0; i < count; ++i) {
      const ValueType& inner = read_type(cursor);
      skip_items(cursor, inner, cursor.count(inner.least_bytes), depth + 1);
    }
  }
}

Value read_array(Cursor& cursor) {
  const ValueType& type = read_type(cursor);
  const std::uint64_t count = cursor.count(type.least_bytes);
  const bool is_text = type.read == read_text;
  Value value{.json = fmt::format("\"<{} {}>\"", count, type.plural), .declared = is_text ? std::to_string(count) : ""};
  if (count > (is_text ? longest_shown_array : max_layers) || type.read == read_array) {
    skip_items(cursor, type, count, 1);
    return value;
  }
  std::string json = "[";
  for (std::uint64_t i = 0; i < count; ++i) (json += i == 0 ? "" : ",") += type.read(cursor).json;
  json += ']';
  if (!is_text) value.declared = json;
  if (count <= longest_shown_array) {
    value.json = std::move(json);
    value.is_text = is_text;
  }
  return value;
}

}  // namespace

Value read_value(Cursor& cursor) { return read_type(cursor).read(cursor); }

}  // namespace lens::gguf
