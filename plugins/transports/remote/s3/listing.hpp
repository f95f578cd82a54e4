#pragma once

#include <lens/sdk/transport.hpp>
#include <optional>

namespace lens::remote::s3 {

struct Page {
  std::vector<Entry> entries;
  std::string next_token;  // empty on the last page
};

// An answer to ListObjectsV2 for `prefix`. Nothing if it is none, or if it is incomplete and cannot be continued.
std::optional<Page> parse_page(std::string_view xml, std::string_view prefix);

}  // namespace lens::remote::s3
