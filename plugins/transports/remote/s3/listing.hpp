#pragma once

#include "transports/remote/store.hpp"

namespace lens::remote::s3 {

// An answer to ListObjectsV2 for `prefix`. Nothing if it is none, or if it is incomplete and cannot be continued.
std::optional<Page> parse_page(std::string_view xml, std::string_view prefix);

}  // namespace lens::remote::s3
