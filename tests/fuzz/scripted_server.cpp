#include "scripted_server.hpp"

#include <curl/curl.h>

#include <algorithm>
#include <cinttypes>
#include <cstdarg>
#include <cstdio>

#include "targets.hpp"
#include "transports/remote/http/text.hpp"

namespace lens::fuzz {
namespace {

constexpr std::uint64_t longest_body = 150'000;
constexpr std::size_t packet_bytes = 16'001;

struct Callback {
  curl_write_callback function = nullptr;
  void* context = nullptr;

  [[nodiscard]] bool take(std::string bytes) const {
    return function(bytes.data(), 1, bytes.size(), context) == bytes.size();
  }
};

struct Server {
  decltype(Files::contents)::const_iterator next, end;
  bool has_served_only_content = true;
  // Of the request at hand.
  std::string url = {};
  const curl_slist* headers = nullptr;
  Callback on_header = {}, on_body = {};
  long status = 0;

  [[nodiscard]] bool was_sent(std::string_view text) const {
    for (const curl_slist* header = headers; header != nullptr; header = header->next) {
      if (std::string_view(header->data).find(text) != std::string_view::npos) return true;
    }
    return false;
  }

  // Returns where the content begins, or nothing if the client has given up.
  std::optional<std::uint64_t> send_head(std::string_view& answer) {
    std::uint64_t first = 0;
    for (bool is_status = true; !answer.empty(); is_status = false) {
      const std::string line(answer.substr(0, answer.find('\n')));
      answer.remove_prefix(std::min(answer.size(), line.size() + 1));
      if (is_status) status = std::strtol(line.substr(0, 3).c_str(), nullptr, 10);
      if (!on_header.take((is_status ? "HTTP/1.1 " : "") + line + "\r\n")) return std::nullopt;
      if (line.empty()) break;
      if (const std::size_t colon = line.find(':'); lens::lowered(line.substr(0, colon)) == "content-range")
        std::sscanf(line.c_str() + std::min(colon, line.size()), ": bytes %" SCNu64, &first);
    }
    return status == 206 ? first : 0;
  }

  CURLcode answer_request() {
    const bool is_trusted = url.starts_with(std::string(trusted_origin) + '/') ||
                            url.starts_with("https://huggingface.co/") || url.starts_with("https://hf.co/");
    if (was_sent(secret) && !is_trusted) fail("a secret went to " + url);
    if (next == end) return CURLE_COULDNT_CONNECT;
    std::string_view rest = next++->second;
    const std::optional<std::uint64_t> first = send_head(rest);
    if (!first) return CURLE_WRITE_ERROR;
    std::string body(rest);
    if (body.starts_with('#')) {
      body.resize(std::min<std::uint64_t>(std::strtoull(body.c_str() + 1, nullptr, 10), longest_body));
      for (std::size_t i = 0; i < body.size(); ++i) body[i] = content_at(*first + i);
    } else if (status / 100 == 2 && was_sent("range: ")) {
      has_served_only_content = false;
    }
    for (std::size_t at = 0; at < body.size(); at += packet_bytes) {
      if (!on_body.take(body.substr(at, packet_bytes))) return CURLE_WRITE_ERROR;
    }
    return CURLE_OK;
  }
};

Server server;

}  // namespace

void script_server(const Files& answers) { server = {answers.contents.begin(), answers.contents.end()}; }

bool has_served_only_content() { return server.has_served_only_content; }

extern "C" CURLcode __wrap_curl_easy_perform(CURL* /*handle*/) { return server.answer_request(); }

// These two take libcurl's enumerations as numbers, since va_start must not follow a type that is promoted.
extern "C" CURLcode __wrap_curl_easy_setopt(CURL* /*handle*/, unsigned option, ...) {
  va_list value;
  va_start(value, option);
  if (option == CURLOPT_URL) server.url = va_arg(value, const char*);
  if (option == CURLOPT_HTTPHEADER) server.headers = va_arg(value, const curl_slist*);
  if (option == CURLOPT_HEADERFUNCTION) server.on_header.function = va_arg(value, curl_write_callback);
  if (option == CURLOPT_HEADERDATA) server.on_header.context = va_arg(value, void*);
  if (option == CURLOPT_WRITEFUNCTION) server.on_body.function = va_arg(value, curl_write_callback);
  if (option == CURLOPT_WRITEDATA) server.on_body.context = va_arg(value, void*);
  va_end(value);
  return CURLE_OK;
}

extern "C" CURLcode __wrap_curl_easy_getinfo(CURL* /*handle*/, unsigned info, ...) {
  va_list value;
  va_start(value, info);
  if (info == CURLINFO_RESPONSE_CODE) *va_arg(value, long*) = server.status;
  va_end(value);
  return CURLE_OK;
}

}  // namespace lens::fuzz
