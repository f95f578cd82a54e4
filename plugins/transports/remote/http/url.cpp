#include "url.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <lens/sdk/error.hpp>

#include "text.hpp"

namespace lens::remote {
namespace {

using text::lowered;

constexpr std::string_view sendable = "!$%&'()*+,/:;=?@[]^`{|}";

// Removes and returns what comes before the first of `stops`.
std::string_view take_until(std::string_view& text, std::string_view stops) {
  const std::string_view taken = text.substr(0, text.find_first_of(stops));
  text.remove_prefix(taken.size());
  return taken;
}

std::string without_dot_segments(std::string_view path) {
  std::string resolved;
  while (!path.empty()) {
    path.remove_prefix(1);
    const std::string_view segment = take_until(path, "/");
    if (segment == ".." && !resolved.empty()) resolved.erase(resolved.rfind('/'));
    if (segment != "." && segment != "..") {
      resolved.append("/").append(segment);
    } else if (path.empty()) {
      resolved += '/';
    }
  }
  return resolved;
}

}  // namespace

Url Url::parse(std::string_view text) {
  Url url;
  url.scheme = lowered(take_until(text, ":"));
  if ((url.scheme != "http" && url.scheme != "https") || !text.starts_with("://")) {
    throw unavailable("an address or endpoint does not start with http:// or https://. Check its spelling.");
  }
  text.remove_prefix(3);
  std::string_view authority = take_until(text, "/?#");
  if (const std::size_t at = authority.rfind('@'); at != std::string_view::npos) {
    url.userinfo = authority.substr(0, at);
    authority.remove_prefix(at + 1);
  }
  const std::string_view default_port = url.scheme == "https" ? ":443" : ":80";
  if (authority.ends_with(default_port)) authority.remove_suffix(default_port.size());
  url.authority = lowered(authority);
  // A password with a slash in it leaves its first part where the port should be, and must not be printed as one.
  const bool has_port = url.host().size() < url.authority.size();
  if (url.host().empty() || percent_encoded(url.authority, ":[]") != url.authority ||
      (has_port && url.authority.find_first_not_of("0123456789", url.host().size() + 1) != std::string::npos)) {
    throw unavailable("an address or endpoint has no valid host and port. Check its spelling.");
  }
  url.path = percent_encoded(take_until(text, "?#"), sendable);
  if (url.path.empty()) url.path = "/";
  if (text.starts_with('?')) url.query = percent_encoded(take_until(text, "#").substr(1), sendable);
  return url;
}

Url Url::follow(std::string_view location) const {
  const std::size_t colon = location.find_first_of(":/?#");
  if (colon != std::string_view::npos && location[colon] == ':') return parse(location);
  if (location.starts_with("//")) return parse(fmt::format("{}:{}", scheme, location));
  if (location.starts_with('/')) return parse(origin().append(location));
  const std::string base = location.starts_with('?') ? path : path.substr(0, path.rfind('/') + 1);
  Url url = parse(origin().append(base).append(location));
  url.path = without_dot_segments(url.path);
  return url;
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
  std::string decoded;
  for (std::size_t i = 0; i < text.size(); ++i) {
    unsigned byte = 0;
    const char* digits = text.data() + i + 1;
    const bool is_escape =
        text[i] == '%' && i + 2 < text.size() && std::from_chars(digits, digits + 2, byte, 16).ptr == digits + 2;
    decoded += is_escape ? static_cast<char>(byte) : text[i];
    if (is_escape) i += 2;
  }
  return decoded;
}

}  // namespace lens::remote
