#include "wording.hpp"

#include <algorithm>

namespace lens::folding {

std::string with_commas(std::uint64_t count) {
  std::string text = std::to_string(count);
  for (std::size_t end = text.size(); end > 3; end -= 3) text.insert(end - 3, ",");
  return text;
}

std::string counted(std::uint64_t count, std::string_view noun) {
  return with_commas(count) + " " + std::string(noun) + (count == 1 ? "" : "s");
}

std::string bracketed(std::span<const std::uint64_t> shape) {
  std::vector<std::string> extents;
  for (const std::uint64_t extent : shape) extents.push_back(std::to_string(extent));
  return "[" + joined(extents) + "]";
}

std::string joined(std::span<const std::string> parts, std::string_view separator) {
  std::string text;
  for (const std::string& part : parts) {
    if (&part != &parts.front()) text += separator;
    text += part;
  }
  return text;
}

std::string shortened(std::string_view text, std::size_t bytes) {
  constexpr std::string_view gap = "...";
  if (text.size() <= std::max(bytes, gap.size())) return std::string(text);
  const auto is_inside_character = [&](std::size_t at) { return at < text.size() && (text[at] & 0xC0) == 0x80; };
  std::size_t head = (std::max(bytes, gap.size()) - gap.size()) / 2;
  std::size_t tail = text.size() - head;
  while (head > 0 && is_inside_character(head)) --head;
  while (is_inside_character(tail)) ++tail;
  return std::string(text.substr(0, head)).append(gap).append(text.substr(tail));
}

std::optional<std::string_view> unless_empty(std::string_view text) {
  return text.empty() ? std::nullopt : std::optional(text);
}

Row titles(std::initializer_list<const char*> words) {
  Row row;
  for (const char* word : words) row.emplace_back(word, LENS_DIM);
  return row;
}

}  // namespace lens::folding
