#pragma once

#include <string_view>

#include <lens/sdk/format.hpp>

namespace joblib {

// What joblib.dump or pickle.dump wrote, compressed or not. `head` is the start of `file`.
void describe_dump(const lens::Source& file, std::string_view head, lens::Catalog& catalog);

}  // namespace joblib
