#pragma once

#include <string>
#include <string_view>

namespace lens::remote {

// An http(s) address. The path and the query are kept as they are sent, since signatures cover their exact bytes.
struct Url {
  std::string scheme;
  std::string userinfo;
  std::string authority;  // host, and port unless it is the scheme's default
  std::string path;
  std::string query;

  // Escapes only what cannot be sent at all, such as spaces. Its error does not quote the address.
  static Url parse(std::string_view text);
  // Also refuses an @ after the host, as in "http://me:123/abc@host", which would go to port 123 of "me".
  static Url parse_endpoint(std::string_view text);

  // Where a Location header leads from here. Dot segments are resolved, as by Python's clients.
  [[nodiscard]] Url follow(std::string_view location) const;
  // The same, but throws rather than go from https to http.
  [[nodiscard]] Url follow_securely(std::string_view location) const;

  [[nodiscard]] std::string origin() const { return scheme + "://" + authority; }
  [[nodiscard]] std::string host() const;
  // The value of the Authorization header for its userinfo, if it has any.
  [[nodiscard]] std::string basic_authorization() const;
  [[nodiscard]] std::string target() const { return path + (query.empty() ? "" : "?" + query); }
  // Without the userinfo, as it is requested.
  [[nodiscard]] std::string text() const { return origin() + target(); }
  // Without any secret.
  [[nodiscard]] std::string display() const { return origin() + path; }
};

// Every byte but letters, digits and "-._~" (and those in `keep`), in upper-case hex.
std::string percent_encoded(std::string_view text, std::string_view keep = "");
std::string percent_decoded(std::string_view text);

}  // namespace lens::remote
