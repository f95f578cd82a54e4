#include "url.hpp"

#include <curl/curl.h>
#include <fmt/core.h>
#include <re2/re2.h>

#include <cctype>
#include <lens/sdk/error.hpp>
#include <memory>

#include "text.hpp"

namespace lens::remote {
namespace {

using CurlText = std::unique_ptr<char, decltype(&curl_free)>;

class Parser {
 public:
  Parser() {
    if (!handle_) throw std::bad_alloc();
  }

  // A relative address is resolved against the one before it.
  Parser& take(std::string_view address, unsigned flags) {
    std::string text = percent_encoded(address, "!#$%&'()*+,/:;=?@[]^`{|}");
    // Browsers and Python end a password at its last @, and libcurl at the first.
    static const RE2 inner_at("^([^/]*//[^/?#@]*)@([^/?#]*@)");
    while (RE2::Replace(&text, inner_at, R"(\1%40\2)")) continue;
    const CURLUcode code = curl_url_set(handle_.get(), CURLUPART_URL, text.c_str(), flags);
    if (code == CURLUE_OUT_OF_MEMORY) throw std::bad_alloc();
    if (code == CURLUE_BAD_SCHEME || code == CURLUE_UNSUPPORTED_SCHEME ||
        (code == CURLUE_OK && part(CURLUPART_SCHEME) != "http" && part(CURLUPART_SCHEME) != "https")) {
      throw unavailable("an address or endpoint does not start with http:// or https://. Check its spelling.");
    }
    if (code != CURLUE_OK) throw without_host();
    return *this;
  }

  [[nodiscard]] Url url() const {
    const auto after_colon = [](const std::string& text) { return text.empty() ? text : ':' + text; };
    return {.scheme = part(CURLUPART_SCHEME),
            .userinfo = part(CURLUPART_USER) + after_colon(part(CURLUPART_PASSWORD)),
            .authority = text::lowered(part(CURLUPART_HOST)) + after_colon(part(CURLUPART_PORT)),
            .path = part(CURLUPART_PATH),
            .query = part(CURLUPART_QUERY)};
  }

  static Error without_host() {
    return unavailable(
        "an address or endpoint has no valid host and port. Check its spelling. In a password, write / as %2F, ? as "
        "%3F and # as %23; after the host, write @ as %40.");
  }

 private:
  [[nodiscard]] std::string part(CURLUPart which) const {
    char* text = nullptr;
    if (curl_url_get(handle_.get(), which, &text, CURLU_NO_DEFAULT_PORT) == CURLUE_OUT_OF_MEMORY)
      throw std::bad_alloc();
    return text == nullptr ? "" : CurlText(text, curl_free).get();
  }

  std::unique_ptr<CURLU, decltype(&curl_url_cleanup)> handle_{curl_url(), curl_url_cleanup};
};

}  // namespace

Url Url::parse(std::string_view text) {
  // Each is valid to libcurl, and would send a secret to a host that nobody meant: "http:///model?key" to "model",
  // and "http://me:123/abc@example.com/model" to port 123 of "me".
  static const RE2 no_host("^[^/]*:(/[^/]|///)");
  static const RE2 cut_password(R"(^[^/]*//([^/:@]+):\d*[/?#][^@]*@([\w-]+(\.[\w-]+)+|[\w-]+:\d+|localhost)[:/])");
  static const RE2 surely_a_host(R"([\d.]+|localhost)");
  std::string user;
  if (RE2::PartialMatch(text, no_host) ||
      (RE2::PartialMatch(text, cut_password, &user) && !RE2::FullMatch(user, surely_a_host))) {
    throw Parser::without_host();
  }
  return Parser().take(text, CURLU_PATH_AS_IS).url();
}

Url Url::follow(std::string_view location) const {
  return Parser().take(text(), CURLU_PATH_AS_IS).take(location, 0).url();
}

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
