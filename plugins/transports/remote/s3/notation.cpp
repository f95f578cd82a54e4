#include "notation.hpp"

#include <re2/re2.h>

#include <algorithm>
#include <cctype>
#include <ctime>

#include "transports/remote/http/text.hpp"

namespace lens::remote::s3 {

bool is_word(std::string_view text, std::string_view others) {
  return !text.empty() && std::ranges::all_of(text, [&](char c) {
    return std::isalnum(static_cast<unsigned char>(c)) != 0 || others.find(c) != others.npos;
  });
}

std::optional<std::vector<std::string>> shell_words(std::string_view command) {
  static const RE2 piece(R"re((?s)([ \t\r\n]*)(?:([^ \t\r\n'"\\]+)|\\(.)|'([^']*)'|"((?:[^"\\]|\\.)*)"))re",
                         RE2::Latin1);
  static const RE2 escape(R"(\\(["\\]))", RE2::Latin1);
  re2::StringPiece rest(command.data(), command.size());
  std::vector<std::string> words;
  for (std::string gap, bare, escaped, single, quoted;
       RE2::Consume(&rest, piece, &gap, &bare, &escaped, &single, &quoted);) {
    if (words.empty() || !gap.empty()) words.emplace_back();
    RE2::GlobalReplace(&quoted, escape, R"(\1)");
    words.back().append(bare).append(escaped).append(single).append(quoted);
  }
  if (!text::trimmed({rest.data(), rest.size()}).empty()) return std::nullopt;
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

}  // namespace lens::remote::s3
