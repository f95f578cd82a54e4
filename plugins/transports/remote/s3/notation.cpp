#include "notation.hpp"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <ctime>
#include <map>

#include "transports/remote/http/text.hpp"

namespace lens::remote::s3 {
namespace {

constexpr std::string_view spaces = " \t\r\n";
constexpr std::size_t npos = std::string_view::npos;

std::string utf8(unsigned point) {
  if (point < 0x80) return {static_cast<char>(point)};
  const int trailing = point < 0x800 ? 1 : point < 0x10000 ? 2 : 3;
  std::string bytes{static_cast<char>((0xFF80U >> trailing) | (point >> (6 * trailing)))};
  for (int i = trailing - 1; i >= 0; --i) bytes += static_cast<char>(0x80 | ((point >> (6 * i)) & 0x3F));
  return bytes;
}

// What "&name;" stands for.
std::optional<std::string> entity(std::string_view name) {
  static const std::map<std::string_view, std::string> named{
      {"amp", "&"}, {"lt", "<"}, {"gt", ">"}, {"quot", "\""}, {"apos", "'"}};
  if (const auto found = named.find(name); found != named.end()) return found->second;
  if (!name.starts_with('#')) return std::nullopt;
  const bool is_hex = name.starts_with("#x");
  name.remove_prefix(is_hex ? 2 : 1);
  unsigned point = 0;
  const auto [end, error] = std::from_chars(name.data(), name.data() + name.size(), point, is_hex ? 16 : 10);
  if (error != std::errc{} || end != name.data() + name.size() || point > 0x10FFFF) return std::nullopt;
  return utf8(point);
}

std::string xml_unescaped(std::string_view text) {
  constexpr std::size_t longest_entity = 12;
  std::string plain;
  while (!text.empty()) {
    const std::size_t end = text.starts_with('&') ? text.substr(0, longest_entity).find(';') : npos;
    const std::optional<std::string> meaning = end == npos ? std::nullopt : entity(text.substr(1, end - 1));
    plain += meaning ? *meaning : text.substr(0, 1);
    text.remove_prefix(meaning ? end + 1 : 1);
  }
  return plain;
}

}  // namespace

bool is_word(std::string_view text, std::string_view others) {
  return !text.empty() && std::ranges::all_of(text, [&](char c) {
    return std::isalnum(static_cast<unsigned char>(c)) != 0 || others.find(c) != npos;
  });
}

std::optional<std::vector<std::string>> shell_words(std::string_view command) {
  std::vector<std::string> words;
  bool is_in_word = false;
  char quote = 0;
  for (std::size_t i = 0; i < command.size(); ++i) {
    const char c = command[i];
    if (quote == 0 && spaces.find(c) != npos) {
      is_in_word = false;
      continue;
    }
    if (!is_in_word) words.emplace_back();
    is_in_word = true;
    if (c == '\\' && quote != '\'') {
      if (++i == command.size()) return std::nullopt;
      if (quote == '"' && command[i] != '"' && command[i] != '\\') words.back() += c;
      words.back() += command[i];
    } else if (c == quote) {
      quote = 0;
    } else if (quote == 0 && (c == '"' || c == '\'')) {
      quote = c;
    } else {
      words.back() += c;
    }
  }
  if (quote != 0) return std::nullopt;
  return words;
}

std::optional<std::chrono::system_clock::time_point> parse_time(const std::string& text) {
  std::tm parts{};
  const char* rest = strptime(text.c_str(), "%Y-%m-%dT%H:%M:%S", &parts);
  if (rest == nullptr) rest = strptime(text.c_str(), "%Y-%m-%d %H:%M:%S", &parts);
  if (rest == nullptr) return std::nullopt;
  while (*rest == '.' || std::isdigit(static_cast<unsigned char>(*rest)) != 0) ++rest;
  std::tm zone{};
  const bool is_utc = *rest == '\0' || text::trimmed(rest) == "UTC";
  if (!is_utc && strptime(rest, "%z", &zone) == nullptr) return std::nullopt;
  // "Never" is often written as the year 9999, which the clock cannot hold.
  parts.tm_year = std::clamp(parts.tm_year, 70, 300);
  return std::chrono::system_clock::from_time_t(timegm(&parts) - zone.tm_gmtoff);
}

std::vector<std::string_view> xml_elements(std::string_view xml, std::string_view name) {
  const std::string opening = "<" + std::string(name);
  const std::string closing = "</" + std::string(name) + ">";
  std::vector<std::string_view> elements;
  for (std::size_t at = xml.find(opening); at != npos; at = xml.find(opening)) {
    xml.remove_prefix(at + opening.size());
    if (xml.substr(0, 1).find_first_of("> \t\r\n") == npos) continue;  // a longer name
    const std::size_t tag_end = xml.find('>');
    if (tag_end == npos) break;
    const bool is_empty = xml.substr(0, tag_end).ends_with('/');
    xml.remove_prefix(tag_end + 1);
    if (is_empty) continue;
    const std::size_t end = xml.find(closing);
    if (end == npos) break;
    elements.push_back(xml.substr(0, end));
    xml.remove_prefix(end);
  }
  return elements;
}

std::string xml_text(std::string_view xml, std::string_view name) {
  const std::vector<std::string_view> elements = xml_elements(xml, name);
  return elements.empty() ? "" : xml_unescaped(elements.front());
}

}  // namespace lens::remote::s3
