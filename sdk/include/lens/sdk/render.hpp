// Views of `lens_screen` and `lens_json`, valid during the call that they are passed to.
#pragma once

#include <concepts>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "error.hpp"

namespace lens {

struct Span {
  Span(std::string_view content, std::uint32_t in = LENS_PLAIN) : text(content), colour(in) {}
  Span(std::string content, std::uint32_t in = LENS_PLAIN) : text(std::move(content)), colour(in) {}
  Span(const char* content, std::uint32_t in = LENS_PLAIN) : text(content), colour(in) {}

  std::string text;
  std::uint32_t colour;
};

using Row = std::vector<Span>;

namespace detail {

inline std::vector<lens_span> spans_of(const Row& row) {
  std::vector<lens_span> spans;
  for (const Span& span : row) spans.push_back({lens::to_c(span.text), span.colour});
  return spans;
}

}  // namespace detail

class Screen {
 public:
  explicit Screen(const lens_screen* screen) : screen_(screen) {}

  [[nodiscard]] std::size_t width() const { return screen_->width; }

  void line(const Row& spans = {}) { send(screen_->line, spans); }

  void heading(std::string_view title) {
    line();
    line({{title, LENS_BOLD}});
  }

  void paragraph(const Span& text, std::uint32_t indent = 2) {
    screen_->paragraph(screen_, {to_c(text.text), text.colour}, indent);
  }

  void table(const std::vector<Row>& rows, std::string_view alignment) {
    for (const Row& row : rows) send(screen_->add_row, row);
    screen_->end_table(screen_, to_c(alignment));
  }

  [[nodiscard]] std::string number(double value) const { return format(value, LENS_AS_NUMBER); }
  [[nodiscard]] std::string count(std::uint64_t value) const {
    return format(static_cast<double>(value), LENS_AS_COUNT);
  }
  [[nodiscard]] std::string bytes(std::uint64_t value) const {
    return format(static_cast<double>(value), LENS_AS_BYTES);
  }

 private:
  void send(decltype(lens_screen::line) function, const Row& row) {
    const std::vector<lens_span> spans = detail::spans_of(row);
    function(screen_, spans.data(), spans.size());
  }

  [[nodiscard]] std::string format(double value, std::uint32_t style) const {
    std::string text;
    const lens_sink sink = sink_into(text);
    screen_->format(value, style, &sink);
    return text;
  }

  const lens_screen* screen_;
};

class Json {
 public:
  enum class Style { lines, compact };

  explicit Json(const lens_json* json) : json_(json) {}

  void begin_object(Style style = Style::lines) { json_->begin(json_, 0, style == Style::compact); }
  void begin_array(Style style = Style::lines) { json_->begin(json_, 1, style == Style::compact); }
  void end() { json_->end(json_); }

  Json& key(std::string_view name) {
    json_->key(json_, to_c(name));
    return *this;
  }

  void literal(std::string_view json) { json_->literal(json_, to_c(json)); }
  void null() { literal("null"); }

  void value(std::string_view text) { json_->text(json_, to_c(text)); }
  void value(double number) { json_->number(json_, number); }

  template <std::integral Integer>
  void value(Integer number) {
    if constexpr (std::same_as<Integer, bool>) {
      literal(number ? "true" : "false");
    } else {
      literal(std::to_string(number));
    }
  }

  void value(std::span<const std::uint64_t> numbers) {
    begin_array(Style::compact);
    for (const std::uint64_t number : numbers) value(number);
    end();
  }

  template <class Value>
  void value(const std::optional<Value>& maybe) {
    maybe ? value(*maybe) : null();
  }

  // One row of a table.
  template <class... Values>
  void row(const Values&... values) {
    begin_array(Style::compact);
    (value(values), ...);
    end();
  }

 private:
  const lens_json* json_;
};

}  // namespace lens
