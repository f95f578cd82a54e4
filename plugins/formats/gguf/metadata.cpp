#include "metadata.hpp"

#include <fmt/core.h>

#include <array>
#include <cmath>

#include "lib/json_walk/json_walk.hpp"

namespace lens::gguf {
namespace {

constexpr std::uint64_t longest_shown_text_bytes = 256;
constexpr std::uint64_t longest_shown_array = 8;
constexpr int max_array_depth = 8;

enum class ValueType : std::uint8_t { u8, i8, u16, i16, u32, i32, f32, boolean, string, array, u64, i64, f64 };

struct ValueTraits {
  std::string_view plural;
  std::uint64_t least_bytes;
};

constexpr auto value_traits = std::to_array<ValueTraits>({{"integers", 1},
                                                          {"integers", 1},
                                                          {"integers", 2},
                                                          {"integers", 2},
                                                          {"integers", 4},
                                                          {"integers", 4},
                                                          {"floats", 4},
                                                          {"booleans", 1},
                                                          {"strings", 8},
                                                          {"arrays", 12},
                                                          {"integers", 8},
                                                          {"integers", 8},
                                                          {"floats", 8}});

const ValueTraits& traits_of(ValueType type) { return value_traits.at(static_cast<std::size_t>(type)); }

ValueType read_type(Cursor& cursor) {
  const auto id = cursor.number<std::uint32_t>();
  if (id >= value_traits.size()) {
    throw HeaderFault(fmt::format("{} is not a type of value", id), cursor.position() - sizeof id);
  }
  return static_cast<ValueType>(id);
}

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

bool is_json(const std::string& text) {
  struct Indifferent : json_walk::Visitor {
    void visit(const json_walk::Value& /*value*/) override {}
  } visitor;
  return !json_walk::walk(text, visitor);
}

Value read_text(Cursor& cursor) {
  const std::uint64_t length = cursor.count(1);
  if (length > longest_shown_text_bytes) {
    cursor.skip(length);
  } else if (std::string json = json_walk::quoted(cursor.bytes(length)); is_json(json)) {
    return {.json = std::move(json), .is_text = true};
  }
  return {fmt::format("\"<{} bytes>\"", length)};
}

void skip_items(Cursor& cursor, ValueType type, std::uint64_t count, int depth) {
  if (type == ValueType::string) {
    for (std::uint64_t i = 0; i < count; ++i) cursor.skip(cursor.count(1));
  } else if (type != ValueType::array) {
    cursor.skip(count * traits_of(type).least_bytes);
  } else if (depth == max_array_depth) {
    throw unsupported(fmt::format("its metadata nests more than {} arrays, which is the limit", max_array_depth));
  } else {
    for (std::uint64_t i = 0; i < count; ++i) {
      const ValueType inner = read_type(cursor);
      skip_items(cursor, inner, cursor.count(traits_of(inner).least_bytes), depth + 1);
    }
  }
}

Value read_of_type(Cursor& cursor, ValueType type);

Value read_array(Cursor& cursor) {
  const ValueType type = read_type(cursor);
  const std::uint64_t count = cursor.count(traits_of(type).least_bytes);
  if (count > longest_shown_array || type == ValueType::array) {
    skip_items(cursor, type, count, 1);
    return {fmt::format("\"<{} {}>\"", count, traits_of(type).plural)};
  }
  std::string json = "[";
  for (std::uint64_t i = 0; i < count; ++i) (json += i == 0 ? "" : ",") += read_of_type(cursor, type).json;
  return {.json = json + "]", .is_text = type == ValueType::string};
}

Value read_of_type(Cursor& cursor, ValueType type) {
  switch (type) {
    case ValueType::u8: return read_number<std::uint8_t>(cursor);
    case ValueType::i8: return read_number<std::int8_t>(cursor);
    case ValueType::u16: return read_number<std::uint16_t>(cursor);
    case ValueType::i16: return read_number<std::int16_t>(cursor);
    case ValueType::u32: return read_number<std::uint32_t>(cursor);
    case ValueType::i32: return read_number<std::int32_t>(cursor);
    case ValueType::u64: return read_number<std::uint64_t>(cursor);
    case ValueType::i64: return read_number<std::int64_t>(cursor);
    case ValueType::f32: return read_number<float>(cursor);
    case ValueType::f64: return read_number<double>(cursor);
    case ValueType::boolean: return {cursor.number<std::uint8_t>() != 0 ? "true" : "false"};
    case ValueType::string: return read_text(cursor);
    case ValueType::array: break;
  }
  return read_array(cursor);
}

}  // namespace

Value read_value(Cursor& cursor) { return read_of_type(cursor, read_type(cursor)); }

}  // namespace lens::gguf
