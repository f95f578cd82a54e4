// Text on standard output, for people. Whatever passes through here is escaped, and no name is ever cut.
#pragma once

#include "model/finding.hpp"
#include "support/output.hpp"

namespace lens::core {

enum class Colour { plain, bold, dim, red, yellow, green, blue };

Colour colour_of(Severity severity);

struct Span {
  Span(std::string_view content, Colour in = Colour::plain) : text(content), colour(in) {}
  Span(std::string content, Colour in = Colour::plain) : text(std::move(content)), colour(in) {}
  Span(const char* content, Colour in = Colour::plain) : text(content), colour(in) {}

  std::string text;
  Colour colour;
};

using Row = std::vector<Span>;

class Screen {
 public:
  Screen(Output& out, bool coloured, std::size_t width) : out_(out), coloured_(coloured), width_(width) {}

  [[nodiscard]] std::size_t width() const { return width_; }

  void line(const Row& spans = {});
  void heading(std::string_view title);
  void paragraph(std::string_view text, std::size_t indent, Colour colour = Colour::plain);
  // `alignment` has an 'l' or an 'r' for each column, and the last one holds for the rest.
  void table(const std::vector<Row>& rows, std::string_view alignment);

 private:
  void paint(std::string_view safe_text, Colour colour);

  Output& out_;
  bool coloured_;
  std::size_t width_;
};

}  // namespace lens::core
