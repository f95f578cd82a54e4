#include "listing.hpp"

#include <algorithm>

#include "notation.hpp"
#include "transports/remote/http/url.hpp"

namespace lens::remote::s3 {
namespace {

std::string form_decoded(std::string text) {
  std::ranges::replace(text, '+', ' ');
  return percent_decoded(text);
}

}  // namespace

std::optional<Page> parse_page(std::string_view xml, std::string_view prefix) {
  if (xml_elements(xml, "ListBucketResult").empty()) return std::nullopt;
  Page page;
  if (xml_text(xml, "IsTruncated") == "true") {
    page.next = xml_text(xml, "NextContinuationToken");
    if (page.next.empty()) return std::nullopt;
  }
  // Some servers ignore the request to escape keys.
  const bool is_escaped = xml_text(xml, "EncodingType") == "url";
  const auto add = [&](std::string key, bool is_folder) {
    if (is_escaped) key = form_decoded(key);
    if (!key.starts_with(prefix)) return;
    key.erase(0, prefix.size());
    if (is_folder && key.ends_with('/')) key.pop_back();
    // An empty name is the marker that consoles leave for the folder itself.
    if (!key.empty() && key != "." && key != "..") page.entries.push_back({key, is_folder});
  };
  for (const std::string_view file : xml_elements(xml, "Contents")) add(xml_text(file, "Key"), false);
  for (const std::string_view folder : xml_elements(xml, "CommonPrefixes")) add(xml_text(folder, "Prefix"), true);
  return page;
}

}  // namespace lens::remote::s3
