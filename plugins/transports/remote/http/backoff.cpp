#include "backoff.hpp"

#include <curl/curl.h>
#include <fmt/core.h>
#include <re2/re2.h>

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
  static const RE2 used_up(R"(;\s*r\s*=\s*0\s*;\s*t\s*=\s*(\d+))");
  if (unsigned reset = 0; response.status == 429 && RE2::PartialMatch(response.header("ratelimit"), used_up, &reset)) {
    return std::chrono::seconds(reset);
  }
  if (const auto seconds = response.number("retry-after"))
    return std::chrono::seconds(std::min<std::uint64_t>(*seconds, UINT_MAX));
  const std::time_t then = curl_getdate(response.header("retry-after").c_str(), nullptr);
  if (then < 0) return std::nullopt;
  return std::chrono::seconds(std::max<std::time_t>(0, then - std::time(nullptr)));
}

void Backoff::wait_after(const Request& request, const NetworkError& error) {
  if (error.kind() == NetworkError::Kind::lasting)
    throw unavailable(fmt::format("cannot read {}: {}.", subject_, error.what()));
  // A server that has never answered is more likely misspelt than restarting.
  const bool is_hopeless = error.kind() == NetworkError::Kind::unreachable &&
                           client_.standing(request.url.origin()) == Client::Standing::unknown;
  wait(request, {error.what(), "check the address and the network, and run again"},
       std::min(client_.tuning().retries, is_hopeless ? 2 : UINT_MAX));
}

void Backoff::wait_after(const Request& request, const Response& response) {
  const std::string& server = request.url.authority;
  Fault fault{fmt::format("{} answers with status {}", server, response.status),
              "the server is busy or broken, so run again later", requested_pause(response)};
  if (response.status == 429) {
    fault.cause = fmt::format("{} limits the rate of requests (status 429)", server);
    fault.remedy = request.headers.contains("authorization")
                       ? "run again later, or with fewer LENS_HTTP_CONNECTIONS"
                       : "run again later, or with credentials such as HF_TOKEN, which usually raise the limit";
    // The time to the end of its window is rounded down.
    fault.shortest_pause = fault.pause.value_or(0s) + 1s;
  }
  wait(request, fault, client_.tuning().retries);
}

void Backoff::wait(const Request& request, const Fault& fault, unsigned retries) {
  const std::string origin = request.url.origin();
  // Each of a hundred shards need not find out for itself that the server is gone.
  if (client_.standing(origin) == Client::Standing::given_up) retries = std::min(retries, 1U);
  if (fault.pause > longest_requested_pause) {
    throw unavailable(fmt::format("cannot read {}: {}, and asks for a pause of {} s. Run again after that.", subject_,
                                  fault.cause, fault.pause->count()));
  }
  if (++failures_ > retries) {
    client_.set_standing(origin, Client::Standing::given_up);
    throw unavailable(fmt::format("cannot read {}: {}. This says nothing about the checkpoint; {}.", subject_,
                                  fault.cause, fault.remedy));
  }
  if (fault.pause >= announced_pause) {
    note(fmt::format("{}; waiting {} s, as it asks", fault.cause, fault.pause->count()));
  }
  sleep_unless_cancelled(std::max<std::chrono::milliseconds>(
      {fault.pause.value_or(0s), fault.shortest_pause, own_pause(fault.pause ? 0 : failures_)}));
}

}  // namespace lens::remote
