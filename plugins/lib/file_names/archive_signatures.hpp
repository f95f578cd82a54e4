// How the archives begin that the archive format reads. It is loaded only when needed, so others must leave them to it.
#pragma once

#include <algorithm>
#include <string_view>

namespace file_names {

inline bool begins_like_zip(std::string_view head) { return head.starts_with("PK\3\4") || head.starts_with("PK\5\6"); }

inline bool begins_like_gzip(std::string_view head) { return head.starts_with("\x1F\x8B\x08"); }

inline bool begins_like_tar(std::string_view head) {
  using namespace std::string_view_literals;
  const std::string_view magic = head.substr(std::min<std::size_t>(head.size(), 257));
  return magic.starts_with("ustar\0"sv) || magic.starts_with("ustar  \0"sv);
}

}  // namespace file_names
