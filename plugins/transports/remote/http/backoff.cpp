#include "backoff.hpp"

#include <curl/curl.h>
#include <fmt/core.h>

#include <charconv>
#include <lens/sdk/export.hpp>
#include <random>
#include <thread>

namespace lens::remote {
namespace {

using namespace std::chrono_literals;

constexpr std::chrono::milliseconds first_pause = 100ms;
constexpr std::chrono::milliseconds longest_own_pause = 15s;
// The Hub counts requests in windows of five minutes.
constexpr std::chrono::seconds longest_requested_pause = 330s;
constexpr std::chrono::seconds announced_pause = 5s;

std::optional<std::chrono::seconds> leading_seconds(std::string_view text) {
  unsigned seconds = 0;
  if (std::from_chars(text.data(), text.data() + text.size(), seconds).ec != std::errc{}) return std::nullopt;
  return std::chrono::seconds(seconds);
}

// Spread out, so that many connections do not all come back at once.
std::chrono::milliseconds own_pause(unsigned failures) {
  const auto ceiling = std::min(longest_own_pause, first_pause * (1 << std::min(failures, 10U)));
  return ceiling / 2 + ceiling * (std::random_device()() % 500) / 1000;
}

void sleep_unless_cancelled(std::chrono::milliseconds pause) {
  for (; pause > 0ms; pause -= 50ms) {
    throw_if_cancelled();
    std::this_thread::sleep_for(std::min(pause, 50ms));
  }
}

}  // namespace

std::optional<std::chrono::seconds> requested_pause(const Response& response) {
  if (const std::string after = response.header("retry-after"); !after.empty()) {
    if (const auto seconds = leading_seconds(after)) return seconds;
    const std::time_t then = curl_getdate(after.c_str(), nullptr);
    if (then >= 0) return std::chrono::seconds(std::max<std::time_t>(0, then - std::time(nullptr)));
  }
  std::string limit = response.header("ratelimit");
  std::erase(limit, ' ');
  const std::size_t reset = limit.find(";t=");
  if (response.status != 429 || reset == std::string::npos) return std::nullopt;
  return leading_seconds(std::string_view(limit).substr(reset + 3));
}

void Backoff::wait_after(const Request& request, const NetworkError& error) {
  if (error.kind() == NetworkError::Kind::lasting)
    throw unavailable(fmt::format("cannot read {}: {}.", subject_, error.what()));
  // A server that has never answered is more likely misspelt than restarting.
  const bool is_hopeless = error.kind() == NetworkError::Kind::unreachable &&
                           client_.standing(request.url.origin()) == Client::Standing::unknown;
  wait(request, error.what(), std::min(client_.tuning().retries, is_hopeless ? 2 : UINT_MAX), std::nullopt);
}

void Backoff::wait_after(const Request& request, const Response& response) {
  wait(request, fmt::format("{} answers with status {}", request.url.authority, response.status),
       client_.tuning().retries, requested_pause(response));
}

void Backoff::wait(const Request& request, const std::string& cause, unsigned retries,
                   std::optional<std::chrono::seconds> pause) {
  const std::string origin = request.url.origin();
  // Each of a hundred shards need not find out for itself that the server is gone.
  if (client_.standing(origin) == Client::Standing::given_up) retries = std::min(retries, 1U);
  if (pause > longest_requested_pause) {
    throw unavailable(fmt::format("cannot read {}: {}, and asks for a pause of {} s. Run again after that.", subject_,
                                  cause, pause->count()));
  }
  if (++failures_ > retries) {
    client_.set_standing(origin, Client::Standing::given_up);
    throw unavailable(
        fmt::format("cannot read {}: {}. This says nothing about the checkpoint; check the address and the "
                    "network, and run again.",
                    subject_, cause));
  }
  if (pause >= announced_pause) note(fmt::format("{}; waiting {} s, as it asks", cause, pause->count()));
  sleep_unless_cancelled(pause ? std::max<std::chrono::milliseconds>(*pause, own_pause(0)) : own_pause(failures_));
}

}  // namespace lens::remote
