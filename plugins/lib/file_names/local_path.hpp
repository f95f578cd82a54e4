// The path in a file:// address.
#pragma once

#include <charconv>
#include <filesystem>
#include <string>
#include <string_view>

namespace file_names {

inline constexpr std::string_view url_prefix = "file://";

inline std::string percent_decoded(std::string_view text) {
  std::string decoded;
  for (std::size_t i = 0; i < text.size(); ++i) {
    unsigned byte = 0;
    const char* digits = text.data() + i + 1;
    if (text[i] == '%' && i + 2 < text.size() && std::from_chars(digits, digits + 2, byte, 16).ptr == digits + 2) {
      decoded += static_cast<char>(byte);
      i += 2;
    } else {
      decoded += text[i];
    }
  }
  return decoded;
}

// A path stays as it is.
inline std::string path_of(std::string_view address) {
  if (!address.starts_with(url_prefix)) return std::string(address);
  address.remove_prefix(url_prefix.size());
  if (address.starts_with("localhost/")) address.remove_prefix(address.find('/'));
  // Libraries escape such addresses, and people paste a path after the prefix as it is.
  std::error_code ignored;
  return std::filesystem::exists(address, ignored) ? std::string(address) : percent_decoded(address);
}

}  // namespace file_names
