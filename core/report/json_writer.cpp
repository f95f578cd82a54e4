#include "report/json_writer.hpp"

#include <array>
#include <charconv>
#include <cmath>
#include <nlohmann/json.hpp>

namespace lens::core {
namespace {

using Json = nlohmann::json;

constexpr int max_embedded_depth = 16;

std::string serialised(const Json& value) { return value.dump(-1, ' ', true, Json::error_handler_t::replace); }

std::string quoted(std::string_view text) {
  const auto is_plain = [](char c) { return c >= ' ' && c <= '~' && c != '"' && c != '\\'; };
  if (std::ranges::all_of(text, is_plain)) return '"' + std::string(text) + '"';
  return serialised(text);
}

// Discarded if it is not JSON. Serialising recurses, so what is nested very deeply is dropped.
Json parsed(std::string_view json) {
  return Json::parse(
      json, [](int depth, Json::parse_event_t, Json&) { return depth <= max_embedded_depth; }, false);
}

}  // namespace

void JsonWriter::begin(char opener, char closer, Style style) {
  raw({&opener, 1});
  levels_.push_back({closer, !levels_.empty() && levels_.back().style == Style::compact ? Style::compact : style});
}

void JsonWriter::end() {
  const Level level = levels_.back();
  levels_.pop_back();
  if (level.style == Style::lines && !level.is_empty) new_line();
  out_.write({&level.closer, 1});
  if (levels_.empty()) out_.write("\n");
}

JsonWriter& JsonWriter::key(std::string_view name) {
  text(name);
  out_.write(": ");
  follows_key_ = true;
  return *this;
}

void JsonWriter::text(std::string_view value) { raw(core::quoted(value)); }

void JsonWriter::texts(std::span<const std::string> values, Style style) {
  begin_array(style);
  for (const std::string& value : values) text(value);
  end();
}

void JsonWriter::integers(std::span<const std::uint64_t> values) {
  begin_array(Style::compact);
  for (const std::uint64_t value : values) integer(value);
  end();
}

void JsonWriter::number(double value) {
  if (!std::isfinite(value)) return null();
  std::array<char, 32> digits{};
  char *const first = digits.data(), *const last = first + digits.size();
  const bool is_rounded = digits_ > 0 && (value != std::trunc(value) || std::abs(value) > 0x1p53);
  std::string token(first, (is_rounded ? std::to_chars(first, last, value, std::chars_format::general, digits_)
                                       : std::to_chars(first, last, value))
                               .ptr);
  // Readers that tell integers from floats then see one type, and none takes rounded digits for an exact integer.
  if (token.find_first_of(".e") == std::string::npos) token += ".0";
  raw(token);
}

void JsonWriter::embedded(std::string_view json) {
  const Json value = parsed(json);
  value.is_discarded() ? text(json) : raw(serialised(value));
}

void JsonWriter::raw(std::string_view token) {
  if (!std::exchange(follows_key_, false) && !levels_.empty()) {
    Level& level = levels_.back();
    if (!level.is_empty) out_.write(level.style == Style::compact ? ", " : ",");
    if (level.style == Style::lines) new_line();
    level.is_empty = false;
  }
  out_.write(token);
}

void JsonWriter::new_line() { out_.write('\n' + std::string(2 * levels_.size(), ' ')); }

std::string json_as_text(std::string_view json) {
  const Json value = parsed(json);
  return value.is_string() ? value.get<std::string>() : std::string(json);
}

}  // namespace lens::core
