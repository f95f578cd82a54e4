#pragma once

#include "transports/remote/store.hpp"

namespace lens::remote::gcs {

// An answer to objects.list for `prefix`. Nothing if it is none, or if an entry or the next page's token cannot be
// read.
std::optional<Page> parse_page(const std::string& body, std::string_view prefix);

}  // namespace lens::remote::gcs
