#include "text.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include <lens/text.hpp>

#include "lib/encoding/encoding.hpp"

namespace not_a_checkpoint {
namespace {

using Kind = Text::Kind;
constexpr std::string_view spaces = " \t\r\n";
constexpr std::size_t npos = std::string_view::npos;

bool is_text(std::string_view bytes) {
  const auto is_control = [](unsigned char byte) {
    return byte < 0x20 && spaces.find(static_cast<char>(byte)) == npos;
  };
  const auto is_ascii = [](unsigned char byte) { return byte < 0x80; };
  // A few bytes of a pickle or of a length field can lack control characters by chance.
  constexpr std::size_t short_bytes = 8;
  return std::ranges::none_of(bytes, is_control) &&
         (bytes.size() > short_bytes || std::ranges::all_of(bytes, is_ascii));
}

// Error pages repeat the request, with its signed address or its token.
bool may_be_secret(std::string_view word) {
  constexpr std::size_t shortest_key = 16;
  if (word.find("://") != npos || (word.size() > 1 && word.find('=') != npos)) return true;
  const bool has_digit = word.find_first_of("0123456789_") != npos;
  return word.size() >= (has_digit ? shortest_key : 2 * shortest_key);
}

// One short line.
std::string excerpt(std::string_view text) {
  constexpr std::size_t max_bytes = 160;
  std::string line;
  for (std::size_t at = text.find_first_not_of(spaces); at != npos; at = text.find_first_not_of(spaces, at)) {
    if (line.size() > max_bytes) return line + " ...";
    const std::string_view word = text.substr(at, text.find_first_of(spaces, at) - at);
    if (!line.empty()) line += ' ';
    line += may_be_secret(word) ? "[hidden]" : word;
    at += word.size();
  }
  return line;
}

// What follows `mark` and then `open`, up to `close`. The mark is in lower case and matches either case.
std::string_view field(std::string_view text, std::string_view mark, std::string_view open, char close) {
  const std::size_t at = lens::lowered(text).find(mark);
  const std::size_t start = at == npos ? npos : text.find(open, at + mark.size());
  if (start == npos) return {};
  text.remove_prefix(start + open.size());
  return text.substr(0, text.find(close));
}

Text lfs_pointer(std::string_view text) {
  std::string_view size = field(text, "\nsize", " ", '\n');
  size = size.substr(0, std::min<std::size_t>(size.find_first_not_of("0123456789"), 20));
  return {Kind::lfs_pointer,
          size.empty() ? "a Git LFS pointer" : fmt::format("a Git LFS pointer to a file of {} bytes", size)};
}

Text markup(std::string_view text) {
  const std::string lower = lens::lowered(text);
  constexpr std::array tags{"<!doctype html", "<html", "<head>", "<body", "<title"};
  if (std::ranges::any_of(tags, [&](const char* tag) { return lower.find(tag) != npos; })) {
    const std::string title = excerpt(field(text, "<title", ">", '<'));
    return {Kind::web_page, title.empty() ? "a web page" : fmt::format("a web page titled \"{}\"", title)};
  }
  const std::string code = excerpt(field(text, "<code", ">", '<'));
  const std::string message = excerpt(field(text, "<message", ">", '<'));
  return {Kind::xml, "XML text", code + (code.empty() || message.empty() ? "" : ": ") + message};
}

Text json(std::string_view text) {
  for (const char* key : {"\"message\"", "\"error\"", "\"detail\""}) {
    std::string says = excerpt(field(text, key, "\"", '"'));
    if (!says.empty()) return {Kind::json, "JSON text", std::move(says)};
  }
  return {Kind::json, "JSON text"};
}

Text plain(std::string_view text) {
  const std::string_view first_line = text.substr(0, text.find('\n'));
  const std::string lower = lens::lowered(first_line);
  constexpr std::array words{"error",    "not found", "denied",  "forbidden", "unauthorized", "invalid", "restricted",
                             "exceeded", "too many",  "expired", "redirect",  "unavailable",  "gateway", "failed"};
  const bool is_error = std::ranges::any_of(words, [&](const char* word) { return lower.find(word) != npos; });
  return {Kind::plain, "plain text", is_error ? excerpt(first_line) : ""};
}

}  // namespace

std::optional<Text> identify_text(std::string_view start) {
  if (!is_text(start)) return std::nullopt;
  const std::string text = encoding::to_utf8(start);
  start = std::string_view(text).substr(std::min(text.find_first_not_of(spaces), text.size()));
  if (start.starts_with("version https://git-lfs")) return lfs_pointer(start);
  if (start.starts_with('<')) return markup(start);
  if (start.starts_with('{') || start.starts_with('[')) return json(start);
  return plain(start);
}

}  // namespace not_a_checkpoint
