#pragma once

#include <charconv>
#include <chrono>
#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "url.hpp"

namespace lens::remote {

// Names are in lower case.
using Headers = std::map<std::string, std::string, std::less<>>;

// Empty if there is none.
inline std::string value_in(const Headers& headers, std::string_view name) {
  const auto found = headers.find(name);
  return found == headers.end() ? "" : found->second;
}

struct Response;

struct Request {
  Url url;
  // All of them count as credentials: none follows a redirect to another origin.
  Headers headers = {};
  std::string method = "GET";
  std::string body = {};
  std::string ca_bundle = {};  // instead of the usual one
  // For a service on this machine's own link, such as instance metadata: no proxy, and this long for the whole request.
  std::chrono::milliseconds link_local_timeout = {};
  // Tells a passing fault by its body, for a service that gives some of those the status of a lasting one.
  bool (*is_passing_fault)(const Response& answer) = nullptr;
};

struct Response {
  long status = 0;
  Headers headers = {};
  std::string body = {};          // may hold secrets, so it is never printed as it is
  bool is_passing_fault = false;  // in the view of its request

  [[nodiscard]] bool succeeded() const { return status >= 200 && status < 300; }
  [[nodiscard]] bool is_redirect() const {
    return (status == 301 || status == 302 || status == 303 || status == 307 || status == 308) &&
           headers.contains("location");
  }
  // The server is busy or broken, and may not be in a moment.
  [[nodiscard]] bool is_transient() const {
    return is_passing_fault || status == 408 || status == 429 || (status >= 500 && status != 501);
  }

  [[nodiscard]] std::string header(std::string_view name) const { return value_in(headers, name); }

  [[nodiscard]] std::optional<std::uint64_t> number(std::string_view name) const {
    const std::string text = header(name);
    std::uint64_t value = 0;
    if (std::from_chars(text.data(), text.data() + text.size(), value).ec != std::errc{}) return std::nullopt;
    return value;
  }
};

}  // namespace lens::remote
