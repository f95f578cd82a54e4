#pragma once

#include <string_view>

namespace hashes {

// In lower-case hexadecimal.
inline bool is_sha256(std::string_view text) {
  return text.size() == 64 && text.find_first_not_of("0123456789abcdef") == text.npos;
}

}  // namespace hashes
