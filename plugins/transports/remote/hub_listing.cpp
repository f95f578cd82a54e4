#include "hub.hpp"

#include <re2/re2.h>

#include "json.hpp"

namespace lens::remote {

std::optional<Page> parse_hub_page(const Response& answer, const std::string& folder) {
  const Json items = parse_json(answer.body);
  if (!items.is_array()) return std::nullopt;
  Page page;
  static const std::string relation = R"((?i)\s*rel\s*=\s*(?:["'](?:[^"']*\s)?)?next(?:[\s"';,]|$))";
  static const RE2 next(R"((?:^|<)([^<>\s]+?)(?:>(?:[^<",]|"[^"]*")*)?\s*;)" + relation, RE2::Latin1);
  static const RE2 has_next(relation, RE2::Latin1);
  const std::string links = answer.header("link");
  if (RE2::PartialMatch(links, has_next) && !RE2::PartialMatch(links, next, &page.next)) return std::nullopt;
  const std::string prefix = folder.empty() ? "" : folder + '/';
  for (const Json& item : items) {
    if (!field(item, "path").is_string()) return std::nullopt;
    const std::string path = text_of(item, "path");
    // A bucket also lists the names that only begin like the folder's.
    if (!path.starts_with(prefix) || path == prefix) continue;
    const std::size_t slash = path.find('/', prefix.size());
    page.entries.push_back(
        {path.substr(prefix.size(), slash - prefix.size()), slash != path.npos || field(item, "type") == "directory"});
  }
  return page;
}

}  // namespace lens::remote
