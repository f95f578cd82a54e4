#include "client.hpp"

#include <curl/curl.h>
#include <fmt/core.h>

#include <charconv>
#include <lens/sdk/export.hpp>
#include <memory>
#include <utility>

#include "backoff.hpp"
#include "text.hpp"
#include "trust.hpp"

namespace lens::remote {
namespace {

constexpr std::size_t max_kept_body_bytes = 64 << 20;
constexpr std::size_t max_error_body_bytes = 1 << 20;
constexpr long slowest_bytes_per_second = 1024;

unsigned setting(const char* name, unsigned fallback, unsigned least, unsigned most) {
  const std::string text = environment(name);
  if (text.empty()) return fallback;
  unsigned value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc{} || end != text.data() + text.size() || value < least || value > most) {
    throw unsupported(fmt::format("{} needs a whole number from {} to {}, not '{}'.", name, least, most, text));
  }
  return value;
}

// One request in flight. Exceptions wait here, since they must not pass through libcurl.
struct Transfer {
  CURL* handle;
  Receiver* receiver;
  Response response = {};
  bool has_whole_head = false;
  std::string last_header = {};
  bool has_begun = false;
  std::uint64_t body_bytes = 0;
  std::exception_ptr failure = {};

  void add_header(std::string_view line) {
    if (line.starts_with("HTTP/")) response.headers.clear();  // of an interim answer, or a proxy's
    if (has_begun) return;                                    // a trailer
    has_whole_head = line == "\r\n" || line == "\n";
    if (line.starts_with(' ') || line.starts_with('\t')) {
      response.headers[last_header].append(" ").append(text::trimmed(line));
      return;
    }
    const std::size_t colon = line.find(':');
    if (colon == std::string_view::npos) return;
    last_header = lowered(line.substr(0, colon));
    std::string& value = response.headers[last_header];
    // Of the headers that are read, only these are lists. Any other that a proxy repeats has one value.
    const bool is_list = last_header == "link" || last_header == "ratelimit";
    value = (is_list && !value.empty() ? value + ", " : "").append(text::trimmed(line.substr(colon + 1)));
  }

  void begin() {
    // libcurl takes a connection that ends within the headers for an empty answer.
    if (!has_whole_head) throw NetworkError(NetworkError::Kind::interrupted, "an answer ended within its headers");
    if (std::exchange(has_begun, true)) return;
    curl_easy_getinfo(handle, CURLINFO_RESPONSE_CODE, &response.status);
    if (!response.succeeded()) receiver = nullptr;
    if (receiver != nullptr) receiver->begin(response);
  }

  void add_body(std::string_view bytes) {
    begin();
    body_bytes += bytes.size();
    if (receiver != nullptr) return receiver->write(bytes);
    if (body_bytes > (response.succeeded() ? max_kept_body_bytes : max_error_body_bytes)) {
      throw NetworkError(NetworkError::Kind::lasting,
                         fmt::format("an answer with status {} is implausibly long", response.status));
    }
    response.body += bytes;
  }

  template <void (Transfer::*Add)(std::string_view)>
  static std::size_t callback(char* data, std::size_t /*one*/, std::size_t size, void* context) {
    auto& transfer = *static_cast<Transfer*>(context);
    try {
      (transfer.*Add)({data, size});
      return size;
    } catch (...) {
      transfer.failure = std::current_exception();
      return size + 1;
    }
  }
};

using HeaderList = std::unique_ptr<curl_slist, decltype(&curl_slist_free_all)>;

HeaderList header_list(const Request& request) {
  HeaderList list(nullptr, curl_slist_free_all);
  const auto add = [&](const std::string& line) { list.reset(curl_slist_append(list.release(), line.c_str())); };
  add("Accept-Encoding: identity");
  add("Expect:");
  for (const auto& [name, value] : request.headers) {
    if (value.find_first_of(std::string_view("\r\n\0", 3)) != std::string::npos) {
      throw denied(fmt::format("the value for the header '{}' holds a line break. Check the token or key.", name));
    }
    add(fmt::format("{}: {}", name, value));
  }
  return list;
}

void configure(CURL* handle, const Request& request, const Tuning& tuning) {
  curl_easy_setopt(handle, CURLOPT_URL, request.url.text().c_str());
  curl_easy_setopt(handle, CURLOPT_PATH_AS_IS, 1L);
  // Even so, newer versions capitalize the escapes of a path. A proxy for plain HTTP needs the whole address instead.
  const bool is_tls = request.url.scheme == "https";
  curl_easy_setopt(handle, CURLOPT_REQUEST_TARGET, is_tls ? request.url.target().c_str() : nullptr);
  curl_easy_setopt(handle, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(handle, CURLOPT_USERAGENT, "lens/" LENS_VERSION);
  // Servers limit the rate of each connection, so many of them beat streams that share one.
  curl_easy_setopt(handle, CURLOPT_HTTP_VERSION, long{CURL_HTTP_VERSION_1_1});
  curl_easy_setopt(handle, CURLOPT_BUFFERSIZE, 256L << 10);
  curl_easy_setopt(handle, CURLOPT_TCP_KEEPALIVE, 1L);
  curl_easy_setopt(handle, CURLOPT_CONNECTTIMEOUT, long{tuning.stall_seconds});
  curl_easy_setopt(handle, CURLOPT_LOW_SPEED_LIMIT, slowest_bytes_per_second);
  curl_easy_setopt(handle, CURLOPT_LOW_SPEED_TIME, long{tuning.stall_seconds});
  curl_easy_setopt(handle, CURLOPT_NOPROGRESS, 0L);
  curl_easy_setopt(
      handle, CURLOPT_XFERINFOFUNCTION,
      +[](void*, curl_off_t, curl_off_t, curl_off_t, curl_off_t) -> int { return is_cancelled(); });
  configure_trust(handle, request);
  if (request.link_local_timeout.count() > 0) {
    curl_easy_setopt(handle, CURLOPT_PROXY, "");
    curl_easy_setopt(handle, CURLOPT_TIMEOUT_MS, static_cast<long>(request.link_local_timeout.count()));
  } else if (request.url.scheme == "http" && environment("http_proxy").empty() && !environment("HTTP_PROXY").empty()) {
    // libcurl alone ignores this spelling, which Python's clients accept.
    curl_easy_setopt(handle, CURLOPT_PROXY, environment("HTTP_PROXY").c_str());
  }
  if (request.method == "HEAD") {
    curl_easy_setopt(handle, CURLOPT_NOBODY, 1L);
  } else if (request.method != "GET") {
    curl_easy_setopt(handle, CURLOPT_POSTFIELDSIZE, static_cast<long>(request.body.size()));
    curl_easy_setopt(handle, CURLOPT_POSTFIELDS, request.body.c_str());
    curl_easy_setopt(handle, CURLOPT_CUSTOMREQUEST, request.method.c_str());
  }
}

bool has_proxy(const Request& request) {
  const bool is_tls = request.url.scheme == "https";
  return request.link_local_timeout.count() == 0 &&
         !text::first_of({environment(is_tls ? "https_proxy" : "http_proxy"),
                          environment(is_tls ? "HTTPS_PROXY" : "HTTP_PROXY"), environment("all_proxy"),
                          environment("ALL_PROXY")})
              .empty();
}

void throw_if_tunnel_refused(CURL* handle, const Request& request) {
  Response proxy;
  curl_easy_getinfo(handle, CURLINFO_HTTP_CONNECTCODE, &proxy.status);
  if (proxy.status == 0 || proxy.succeeded()) return;
  const std::string cause =
      fmt::format("the proxy refuses a connection to {} (status {})", request.url.authority, proxy.status);
  if (proxy.status == 407) throw denied(cause + ". Check the user and password in HTTPS_PROXY.");
  throw NetworkError(proxy.is_transient() ? NetworkError::Kind::unreachable : NetworkError::Kind::lasting, cause);
}

// libcurl's own texts can quote a proxy's address with its password, so only its fixed ones are used.
NetworkError network_error(CURLcode code, const Request& request, const Tuning& tuning) {
  using Kind = NetworkError::Kind;
  const std::string& server = request.url.authority;
  switch (code) {
    case CURLE_PEER_FAILED_VERIFICATION:
      return {Kind::lasting,
              fmt::format("the TLS certificate of {} is not trusted, has expired or is for another name. If it "
                          "comes from a private authority, name that one's file in SSL_CERT_FILE",
                          server)};
    case CURLE_SSL_CACERT_BADFILE:
      return {Kind::lasting, fmt::format("the CA bundle {} cannot be read. Name a file of certificates in "
                                         "SSL_CERT_FILE, or check the variable that names this one",
                                         ca_bundle(request))};
    case CURLE_URL_MALFORMAT:
    case CURLE_UNSUPPORTED_PROTOCOL:
      return {Kind::lasting,
              fmt::format("{}, or its proxy, has an invalid address or does not speak HTTP. Check both", server)};
    case CURLE_COULDNT_RESOLVE_PROXY:
    case CURLE_COULDNT_RESOLVE_HOST:
    case CURLE_COULDNT_CONNECT:
    case CURLE_SSL_CONNECT_ERROR:
      return {Kind::unreachable,
              fmt::format("{}{}: {}", server, has_proxy(request) ? " or the proxy" : "", curl_easy_strerror(code))};
    case CURLE_OPERATION_TIMEDOUT:
      if (request.link_local_timeout.count() > 0) return {Kind::interrupted, server + " did not answer in time"};
      return {Kind::interrupted, fmt::format("{} stalled for {} s", server, tuning.stall_seconds)};
    default: return {Kind::interrupted, fmt::format("{}: {}", server, curl_easy_strerror(code))};
  }
}

}  // namespace

std::string environment(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

Tuning Tuning::from_environment() {
  const Tuning usual;
  return {setting("LENS_HTTP_CONNECTIONS", usual.connections, 1, 256),
          setting("LENS_HTTP_RETRIES", usual.retries, 0, 1000),
          setting("LENS_HTTP_TIMEOUT", usual.stall_seconds, 1, 86400)};
}

Client::Client(Tuning tuning) : tuning_(tuning) {
  static const CURLcode started = curl_global_init(CURL_GLOBAL_DEFAULT);
  if (started != CURLE_OK) throw Error(LENS_FAILED, curl_easy_strerror(started));
}

Client::~Client() {
  for (const auto& [origin, handles] : idle_handles_) {
    for (CURL* handle : handles) curl_easy_cleanup(handle);
  }
}

void* Client::borrow_handle(const std::string& origin) {
  const std::lock_guard lock(mutex_);
  std::vector<void*>& idle = idle_handles_[origin];
  if (idle.empty()) idle.push_back(curl_easy_init());
  CURL* handle = idle.back();
  idle.pop_back();
  if (handle == nullptr) throw std::bad_alloc();
  return handle;
}

Response Client::send(const Request& request, Receiver* receiver) {
  throw_if_cancelled();
  const HeaderList headers = header_list(request);
  const std::string origin = request.url.origin();
  const auto give_back = [&](CURL* handle) {
    curl_easy_reset(handle);
    const std::lock_guard lock(mutex_);
    idle_handles_[origin].push_back(handle);
  };
  const std::unique_ptr<CURL, decltype(give_back)> handle(borrow_handle(origin), give_back);
  Transfer transfer{handle.get(), receiver};
  configure(handle.get(), request, tuning_);
  curl_easy_setopt(handle.get(), CURLOPT_HTTPHEADER, headers.get());
  curl_easy_setopt(handle.get(), CURLOPT_HEADERFUNCTION, Transfer::callback<&Transfer::add_header>);
  curl_easy_setopt(handle.get(), CURLOPT_HEADERDATA, &transfer);
  curl_easy_setopt(handle.get(), CURLOPT_WRITEFUNCTION, Transfer::callback<&Transfer::add_body>);
  curl_easy_setopt(handle.get(), CURLOPT_WRITEDATA, &transfer);

  const CURLcode code = curl_easy_perform(handle.get());
  ++requests_;
  bytes_received_ += transfer.body_bytes;
  throw_if_cancelled();
  if (transfer.failure) std::rethrow_exception(transfer.failure);
  if (code != CURLE_OK) {
    throw_if_tunnel_refused(handle.get(), request);
    throw network_error(code, request, tuning_);
  }
  transfer.begin();
  if (!transfer.response.succeeded() && request.is_passing_fault != nullptr) {
    transfer.response.is_passing_fault = request.is_passing_fault(transfer.response);
  }
  if (!transfer.response.is_transient()) set_standing(origin, Standing::answering);
  return std::move(transfer.response);
}

Response Client::fetch(const std::string& subject, const std::function<Request()>& build) {
  for (Backoff backoff(*this, subject);;) {
    const Request request = build();
    try {
      Response response = send(request);
      if (!response.is_transient()) return response;
      backoff.wait_after(request, response);
    } catch (const NetworkError& error) {
      backoff.wait_after(request, error);
    }
  }
}

Client::Standing Client::standing(const std::string& origin) {
  const std::lock_guard lock(mutex_);
  return standings_[origin];
}

void Client::set_standing(const std::string& origin, Standing standing) {
  const std::lock_guard lock(mutex_);
  standings_[origin] = standing;
}

}  // namespace lens::remote
