#include "url.hpp"

#include <curl/curl.h>
#include <fmt/core.h>
#include <re2/re2.h>

#include <algorithm>
#include <cctype>
#include <lens/sdk/error.hpp>
#include <memory>

#include "text.hpp"

namespace lens::remote {
namespace {

using CurlText = std::unique_ptr<char, decltype(&curl_free)>;

Error without_host() {
  return unavailable(
      "an address or endpoint has no valid host and port. Check its spelling. In a password, write / as %2F, ? as "
      "%3F and # as %23; after the host, write @ as %40.");
}

// Newer versions of libcurl capitalize the escapes of a redirect, which spoils a signature. So their % is hidden from
// it as a character that no encoded address has.
constexpr char hidden_percent = '<';

std::string with_escapes_hidden(std::string address) {
  static const RE2 small_escape("%([a-f][[:xdigit:]]|[[:xdigit:]][a-f])");
  RE2::GlobalReplace(&address, small_escape, hidden_percent + std::string(R"(\1)"));
  return address;
}

std::string part_of(CURLU* url, CURLUPart which, const std::string& before = "") {
  char* text = nullptr;
  if (curl_url_get(url, which, &text, CURLU_NO_DEFAULT_PORT) == CURLUE_OUT_OF_MEMORY) throw std::bad_alloc();
  std::string part = text == nullptr ? "" : before + CurlText(text, curl_free).get();
  std::ranges::replace(part, hidden_percent, '%');
  return part;
}

// `address` may be relative, unless `base` is empty.
Url resolved(const std::string& base, std::string_view address) {
  std::string text = percent_encoded(address, "!#$%&'()*+,/:;=?@[]^`{|}");
  // Browsers and Python end a password at its last @, and libcurl at the first.
  static const RE2 inner_at("^([^/]*//[^/?#@]*)@([^/?#]*@)");
  while (RE2::Replace(&text, inner_at, R"(\1%40\2)")) continue;
  if (!base.empty()) text = with_escapes_hidden(text);
  const std::unique_ptr<CURLU, decltype(&curl_url_cleanup)> handle(curl_url(), curl_url_cleanup);
  CURLU* url = handle.get();
  CURLUcode code = base.empty() ? CURLUE_OK : curl_url_set(url, CURLUPART_URL, base.c_str(), CURLU_PATH_AS_IS);
  if (code == CURLUE_OK) code = curl_url_set(url, CURLUPART_URL, text.c_str(), base.empty() ? CURLU_PATH_AS_IS : 0);
  if (url == nullptr || code == CURLUE_OUT_OF_MEMORY) throw std::bad_alloc();
  if (code != CURLUE_OK && code != CURLUE_BAD_SCHEME && code != CURLUE_UNSUPPORTED_SCHEME) throw without_host();
  const std::string scheme = code == CURLUE_OK ? part_of(url, CURLUPART_SCHEME) : "";
  if (scheme != "http" && scheme != "https")
    throw unavailable("an address or endpoint does not start with http:// or https://. Check its spelling.");
  return {.scheme = scheme,
          .userinfo = part_of(url, CURLUPART_USER) + part_of(url, CURLUPART_PASSWORD, ":"),
          .authority = lowered(part_of(url, CURLUPART_HOST)) + part_of(url, CURLUPART_PORT, ":"),
          .path = part_of(url, CURLUPART_PATH),
          .query = part_of(url, CURLUPART_QUERY)};
}

}  // namespace

Url Url::parse(std::string_view text) {
  // libcurl would send the key of "http:///model?key" to the host "model".
  static const RE2 no_host("^[^/]*:(/[^/]|///)");
  if (RE2::PartialMatch(text, no_host)) throw without_host();
  return resolved("", text);
}

Url Url::parse_endpoint(std::string_view text) {
  if (RE2::PartialMatch(text, "//[^/?#]*[/?#].*@")) throw without_host();
  return parse(text);
}

Url Url::follow(std::string_view location) const { return resolved(with_escapes_hidden(text()), location); }

std::string Url::basic_authorization() const {
  if (userinfo.empty()) return "";
  return "Basic " + text::base64(percent_decoded(userinfo) + (userinfo.find(':') == userinfo.npos ? ":" : ""));
}

Url Url::follow_securely(std::string_view location) const {
  Url next = follow(location);
  if (scheme == "https" && next.scheme != "https") {
    throw unavailable(
        fmt::format("{} redirects to {} without TLS, which was not followed. Name an http:// address "
                    "yourself if you trust the network.",
                    display(), next.authority));
  }
  return next;
}

std::string Url::host() const {
  const std::size_t bracket = authority.rfind(']');
  return authority.substr(0, authority.find(':', bracket == std::string::npos ? 0 : bracket));
}

std::string percent_encoded(std::string_view text, std::string_view keep) {
  std::string encoded;
  for (const char c : text) {
    const bool is_plain =
        std::isalnum(static_cast<unsigned char>(c)) != 0 || std::string_view("-._~").find(c) != text.npos;
    if (is_plain || keep.find(c) != std::string_view::npos) {
      encoded += c;
    } else {
      encoded += fmt::format("%{:02X}", static_cast<unsigned char>(c));
    }
  }
  return encoded;
}

std::string percent_decoded(std::string_view text) {
  if (text.empty()) return "";  // libcurl would look for a NUL
  int length = 0;
  const CurlText decoded(curl_easy_unescape(nullptr, text.data(), static_cast<int>(text.size()), &length), curl_free);
  if (!decoded) throw std::bad_alloc();
  return {decoded.get(), static_cast<std::size_t>(length)};
}

}  // namespace lens::remote
