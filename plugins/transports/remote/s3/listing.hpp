#pragma once

#include "transports/remote/store.hpp"
#include "xml.hpp"

namespace lens::remote::s3 {

// An answer to ListObjectsV2 for `prefix`. Nothing if it is none, if an entry cannot be read, or if it is incomplete
// and cannot be continued.
std::optional<Page> parse_page(const pugi::xml_document& answer, std::string_view prefix);

}  // namespace lens::remote::s3
