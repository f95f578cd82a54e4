#pragma once

#include "store.hpp"

namespace lens::remote {

// An answer of the Hub's `tree` for `folder`, whose `next` is the target of its link. Nothing if it is none.
std::optional<Page> parse_hub_page(const Response& answer, const std::string& folder);

}  // namespace lens::remote
