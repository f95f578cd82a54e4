#include "header.hpp"

#include <algorithm>
#include <array>
#include <cctype>
#include <string>

#include <lens/text.hpp>

namespace safetensors {
namespace {

constexpr std::size_t shortest_key = 20;  // the length of an AWS key id

bool names_a_secret(std::string text) {
  std::erase_if(text, [](unsigned char letter) { return std::isalnum(letter) == 0; });
  text = lens::lowered(text);
  for (const std::string_view harmless : {"tokeniz", "tokens"}) {
    for (auto at = text.find(harmless); at != std::string::npos; at = text.find(harmless, at)) text[at] = ' ';
  }
  constexpr std::array words{"token",     "secret",     "passw",  "passphrase", "pwd",      "credential", "apikey",
                             "accesskey", "privatekey", "bearer", "cookie",     "authoriz", "signature"};
  return text == "auth" || text.ends_with("key") ||
         std::ranges::any_of(words, [&](const char* word) { return text.find(word) != std::string::npos; });
}

bool has_key_like_run(std::string_view text) {
  std::size_t run = 0;
  return std::ranges::any_of(text, [&](unsigned char letter) {
    run = std::isalnum(letter) != 0 ? run + 1 : 0;
    return run >= shortest_key;
  });
}

bool has_url_with_login_or_query(std::string_view text) {
  return text.find_first_of("@?", text.find("://")) != std::string_view::npos;
}

}  // namespace

bool may_hold_secret(std::string_view text) {
  return has_key_like_run(text) || has_url_with_login_or_query(text) || names_a_secret(std::string(text));
}

}  // namespace safetensors
