#include "listing.hpp"

#include "transports/remote/bucket_store.hpp"
#include "transports/remote/json.hpp"

namespace lens::remote::gcs {

std::optional<Page> parse_page(const std::string& body, std::string_view prefix) {
  const Json answer = parse_json(body);
  const Json& token = field(answer, "nextPageToken");
  // An empty page has only its kind, which some emulators leave out.
  const bool is_listing = answer.contains("kind")
                              ? text_of(answer, "kind") == "storage#objects"
                              : field(answer, "items").is_array() || field(answer, "prefixes").is_array();
  if (!is_listing || !(token.is_null() || token.is_string())) return std::nullopt;
  Page page{.entries = {}, .next = text_of(token)};
  for (const char* part : {"items", "prefixes"}) {
    const Json& entries = field(answer, part);
    if (!entries.is_null() && !entries.is_array()) return std::nullopt;
    for (const Json& entry : entries) {
      const std::string key = entry.is_string() ? text_of(entry) : text_of(entry, "name");
      if (!add_key(page, prefix, key, text_of(entry, "size"), text_of(entry, "generation"))) return std::nullopt;
    }
  }
  return page;
}

}  // namespace lens::remote::gcs
