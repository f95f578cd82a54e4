#include "report/screen.hpp"

#include <array>

#include "support/text.hpp"

namespace lens::core {
namespace {

// One very long name overflows its own row, and does not pad all the others.
constexpr std::size_t widest_column = 120;

}  // namespace

Colour colour_of(Severity severity) {
  return severity == Severity::error ? Colour::red : severity == Severity::warning ? Colour::yellow : Colour::blue;
}

void Screen::paint(std::string_view safe_text, Colour colour) {
  constexpr std::array codes{"", "1", "2", "1;31", "1;33", "1;32", "1;34"};
  if (coloured_ && colour != Colour::plain) {
    out_.print("\x1b[{}m{}\x1b[0m", codes.at(static_cast<std::size_t>(colour)), safe_text);
  } else {
    out_.write(safe_text);
  }
}

void Screen::line(const Row& spans) {
  for (const Span& span : spans) paint(escaped(span.text), span.colour);
  out_.write("\n");
}

void Screen::heading(std::string_view title) {
  line();
  line({{title, Colour::bold}});
}

void Screen::paragraph(std::string_view text, std::size_t indent, Colour colour) {
  for (const std::string& safe_line : split(wrapped(escaped(text), indent, width_), '\n')) {
    paint(safe_line, colour);
    out_.write("\n");
  }
}

void Screen::table(const std::vector<Row>& rows, std::string_view alignment) {
  std::vector<std::size_t> widths;
  for (const Row& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (std::size_t i = 0; i < row.size(); ++i) {
      widths[i] = std::max(widths[i], std::min(widest_column, display_width(escaped(row[i].text))));
    }
  }
  for (const Row& row : rows) {
    std::size_t owed = 0;  // spaces, written only if something follows them
    for (std::size_t i = 0; i < row.size(); ++i) {
      const std::string cell = escaped(row[i].text);
      const std::size_t slack = widths[i] - std::min(widths[i], display_width(cell));
      const bool to_the_right = alignment[std::min(i, alignment.size() - 1)] == 'r';
      owed += 2 + (to_the_right ? slack : 0);
      if (!cell.empty()) {
        out_.write(std::string(std::exchange(owed, 0), ' '));
        paint(cell, row[i].colour);
      }
      if (!to_the_right) owed += slack;
    }
    out_.write("\n");
  }
}

}  // namespace lens::core
