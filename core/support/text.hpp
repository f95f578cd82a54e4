// Text for people, beyond what plugins share in lens/text.hpp.
#pragma once

#include <optional>
#include <span>

#include <lens/text.hpp>

#include "support/basics.hpp"

namespace lens::core {

// Escapes control characters, direction overrides and invalid UTF-8, so that a name cannot drive a terminal.
std::string escaped(std::string_view text);
bool is_utf8(std::string_view text);
std::size_t display_width(std::string_view text);

// Breaks at spaces only, so names are never cut. Every line starts with `indent` spaces and ends with a newline.
std::string wrapped(std::string_view text, std::size_t indent, std::size_t width);

std::vector<std::string> split(std::string_view text, char separator);

std::string byte_size(std::uint64_t bytes);

// The shortest decimal that reads back as the same number.
std::string exact_number(double value);
// About four significant digits.
std::string rounded_number(double value);

// The candidate that is closest to what was typed, if one is close.
std::optional<std::string> nearest(std::string_view typed, std::span<const std::string> candidates);
// " Did you mean 'x'?" if a candidate is close, and else the candidates themselves.
std::string suggestion(std::string_view typed, std::span<const std::string> candidates);

}  // namespace lens::core
