#include "hash_list.hpp"

#include <re2/re2.h>

#include <algorithm>
#include <filesystem>
#include <sstream>

#include <lens/text.hpp>

#include "lib/encoding/encoding.hpp"

std::vector<ListedHash> parse_hash_list(std::string_view bytes) {
  static const RE2 hash_first(R"((?i)\\?(?:sha256:)?([0-9a-f]{64})(?:[ \t]+\*?(.*))?)", RE2::Latin1);
  static const RE2 name_first(R"((?i)\\?SHA(?:2-)?256 ?\((.*)\) ?= ?([0-9a-f]{64}))", RE2::Latin1);
  std::vector<ListedHash> found;
  std::string lines = encoding::to_utf8(bytes);
  std::ranges::replace(lines, '\r', '\n');
  std::istringstream text(lines);
  for (std::string line, hex, name; std::getline(text, line);) {
    line = lens::trimmed(line);
    if (!RE2::FullMatch(line, hash_first, &hex, &name) && !RE2::FullMatch(line, name_first, &name, &hex)) continue;
    std::ranges::replace(name, '\\', '/');
    found.push_back({lens::lowered(hex), std::filesystem::path(name).lexically_normal()});
  }
  return found;
}
