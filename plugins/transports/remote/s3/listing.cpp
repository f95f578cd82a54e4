#include "answers.hpp"

#include <algorithm>

#include "transports/remote/bucket_store.hpp"
#include "transports/remote/http/text.hpp"

namespace lens::remote::s3 {
namespace {

std::string form_decoded(std::string text) {
  std::ranges::replace(text, '+', ' ');
  return percent_decoded(text);
}

}  // namespace

std::optional<Page> parse_page(const pugi::xml_document& answer, std::string_view prefix) {
  const pugi::xml_node root = answer.document_element();
  if (local_name(root) != "ListBucketResult") return std::nullopt;
  Page page;
  if (const std::string more = lowered(text::trimmed(xml_text(root, "IsTruncated"))); more != "false") {
    page.next = xml_text(root, "NextContinuationToken");
    if (page.next.empty() && !more.empty()) return std::nullopt;
  }
  // Some servers ignore the request to escape keys.
  const bool is_escaped = xml_text(root, "EncodingType") == "url";
  for (const pugi::xml_node entry : root) {
    const bool is_file = local_name(entry) == "Contents";
    if (!is_file && local_name(entry) != "CommonPrefixes") continue;
    const std::string key = xml_text(entry, is_file ? "Key" : "Prefix");
    const std::string version = xml_text(entry, "LastModified") + ' ' + xml_text(entry, "ETag");
    if (!add_key(page, prefix, is_escaped ? form_decoded(key) : key, xml_text(entry, "Size"), version))
      return std::nullopt;
  }
  return page;
}

}  // namespace lens::remote::s3
