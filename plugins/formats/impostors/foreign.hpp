// Formats that can be named, for when no plugin reads them.
#pragma once

#include <optional>
#include <string_view>

namespace impostors {

struct Foreign {
  std::string_view what;
  std::string_view remedy;
};

std::optional<Foreign> identify_foreign(std::string_view head, std::string_view file_name);

}  // namespace impostors
