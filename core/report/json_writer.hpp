#pragma once

#include <span>

#include "support/output.hpp"

namespace lens::core {

// Streams strict, ASCII-only JSON, so that a report of a million tensors is never held in memory as a tree.
class JsonWriter {
 public:
  enum class Style { lines, compact };

  // With `digits`, numbers are rounded to that many significant ones.
  explicit JsonWriter(Output& out, int digits = 0) : out_(out), digits_(digits) {}

  // Everything inside a compact container is on one line, which suits grep and diff.
  void begin_object(Style style = Style::lines) { begin('{', '}', style); }
  void begin_array(Style style = Style::lines) { begin('[', ']', style); }
  void end();
  JsonWriter& key(std::string_view name);

  void null() { raw("null"); }
  void boolean(bool value) { raw(value ? "true" : "false"); }
  void text(std::string_view value);
  void text_or_null(std::string_view value) { value.empty() ? null() : text(value); }
  void texts(std::span<const std::string> values, Style style = Style::lines);
  void integer(std::uint64_t value) { raw(std::to_string(value)); }
  void integer_or_null(std::uint64_t value) { value == unknown ? null() : integer(value); }
  void integers(std::span<const std::uint64_t> values);
  // Null unless it is finite.
  void number(double value);
  // A value that is already JSON. What is not is written as text.
  void embedded(std::string_view json);

 private:
  struct Level {
    char closer;
    Style style;
    bool is_empty = true;
  };

  void begin(char opener, char closer, Style style);
  void raw(std::string_view token);
  void new_line();

  Output& out_;
  int digits_;
  std::vector<Level> levels_;
  bool follows_key_ = false;
};

// For people: a JSON string without its quotes, and any other value as it is.
std::string json_as_text(std::string_view json);

}  // namespace lens::core
