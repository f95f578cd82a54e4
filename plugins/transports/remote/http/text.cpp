#include "text.hpp"

#include <openssl/evp.h>
#include <pwd.h>
#include <re2/re2.h>
#include <unistd.h>

namespace lens::remote::text {

std::string_view trimmed(std::string_view text) {
  const std::size_t first = text.find_first_not_of(" \t\r\n");
  return first == std::string_view::npos ? "" : text.substr(first, text.find_last_not_of(" \t\r\n") - first + 1);
}

std::string base64(std::string_view bytes) {
  std::string text((bytes.size() + 2) / 3 * 4 + 1, '\0');
  text.resize(static_cast<std::size_t>(EVP_EncodeBlock(reinterpret_cast<unsigned char*>(text.data()),
                                                       reinterpret_cast<const unsigned char*>(bytes.data()),
                                                       static_cast<int>(bytes.size()))));
  return text;
}

std::string expanded_path(std::string_view path) {
  static const RE2 variable(R"((?s)(.*?)(\$(?:(\w+)|\{([^}]*)\})))", RE2::Latin1);
  re2::StringPiece rest(path.data(), path.size());
  std::string expanded;
  for (std::string before, written, bare, braced; RE2::Consume(&rest, variable, &before, &written, &bare, &braced);) {
    const char* value = std::getenv((bare + braced).c_str());
    expanded += before + (value != nullptr ? value : written);
  }
  expanded.append(rest.data(), rest.size());
  if (!expanded.starts_with('~')) return expanded;
  const std::string user = expanded.substr(1, std::min(expanded.find('/'), expanded.size()) - 1);
  const char* home = user.empty() ? std::getenv("HOME") : nullptr;
  if (home == nullptr) {
    const passwd* account = user.empty() ? getpwuid(getuid()) : getpwnam(user.c_str());
    if (account == nullptr) return expanded;
    home = account->pw_dir;
  }
  return home + expanded.substr(1 + user.size());
}

std::string first_of(std::initializer_list<std::string> candidates) {
  for (const std::string& candidate : candidates) {
    if (!candidate.empty()) return candidate;
  }
  return "";
}

}  // namespace lens::remote::text
