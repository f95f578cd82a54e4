// Formats that can be named, for when no plugin reads them.
#pragma once

#include <optional>
#include <string_view>

namespace not_a_checkpoint {

struct Foreign {
  std::string_view what;
  std::string_view remedy;
};

// Protocol 0, the default of Python 2, is printable and yet may hold weights.
bool is_text_pickle(std::string_view head);

std::optional<Foreign> identify_foreign(std::string_view head, std::string_view file_name);

}  // namespace not_a_checkpoint
