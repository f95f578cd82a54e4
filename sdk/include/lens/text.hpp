// Phrases for messages and reports, so that the host and all plugins word them alike. Not included by sdk.hpp.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace lens {

// "1,024"
inline std::string with_commas(std::uint64_t number) {
  std::string digits = std::to_string(number);
  for (std::size_t at = digits.size(); at > 3; at -= 3) digits.insert(at - 3, 1, ',');
  return digits;
}

// "1 tensor", "1,024 tensors"
inline std::string counted(std::uint64_t count, std::string_view noun) {
  return with_commas(count).append(" ").append(noun).append(count == 1 ? "" : "s");
}

// "[768, 192]"
inline std::string bracketed(std::span<const std::uint64_t> numbers) {
  std::string text = "[";
  for (std::size_t i = 0; i < numbers.size(); ++i) text.append(i > 0 ? ", " : "").append(std::to_string(numbers[i]));
  return text + ']';
}

// "a, b, c"
inline std::string joined(std::span<const std::string> items, std::string_view separator = ", ") {
  std::string text;
  for (std::size_t i = 0; i < items.size(); ++i) text.append(i > 0 ? separator : "").append(items[i]);
  return text;
}

// "a, b, c", or "a, b, c and 7 more" if there are more than `most`.
inline std::string joined_up_to(std::span<const std::string> items, std::size_t most) {
  if (items.size() <= most) return joined(items);
  return joined(items.first(most)) + " and " + std::to_string(items.size() - most) + " more";
}

// For a sentence: "a, b and c", or "a, b, c and 7 more". It names a last item rather than say "and 1 more".
inline std::string listed(std::span<const std::string> items, std::size_t most = 3) {
  if (items.size() < 2 || items.size() > most + 1) return joined_up_to(items, most);
  return joined(items.first(items.size() - 1)) + " and " + items.back();
}

// With "..." in place of its middle, if it is longer than `bytes`. No UTF-8 character is split.
inline std::string shortened(std::string_view text, std::size_t bytes) {
  constexpr std::string_view gap = "...";
  if (text.size() <= std::max(bytes, gap.size())) return std::string(text);
  const auto is_inside_character = [&](std::size_t at) { return at < text.size() && (text[at] & 0xC0) == 0x80; };
  std::size_t head = (std::max(bytes, gap.size()) - gap.size()) / 2;
  std::size_t tail = text.size() - head;
  while (head > 0 && is_inside_character(head)) --head;
  while (is_inside_character(tail)) ++tail;
  return std::string(text.substr(0, head)).append(gap).append(text.substr(tail));
}

// With ASCII letters in lower case, whatever the locale.
inline std::string lowered(std::string_view text) {
  std::string lower(text);
  for (char& c : lower) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  return lower;
}

// Without the white space at its ends.
inline std::string_view trimmed(std::string_view text) {
  constexpr std::string_view spaces = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(spaces), text.size()));
  return text.substr(0, text.find_last_not_of(spaces) + 1);
}

// For JSON, which writes an absent value as null.
inline std::optional<std::string_view> unless_empty(std::string_view text) {
  return text.empty() ? std::nullopt : std::optional(text);
}

}  // namespace lens
