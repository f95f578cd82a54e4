#pragma once

#include <optional>

#include "client.hpp"

namespace lens::remote {

// The pause that an answer asks for, by Retry-After or by the Hub's RateLimit.
std::optional<std::chrono::seconds> requested_pause(const Response& response);

// The waits between the attempts at one request. Once they are used up, a wait throws LENS_UNAVAILABLE instead.
class Backoff {
 public:
  Backoff(Client& client, std::string subject) : client_(client), subject_(std::move(subject)) {}

  void wait_after(const Request& request, const NetworkError& error);
  void wait_after(const Request& request, const Response& response);

  // An attempt that brought bytes does not count.
  void note_progress() { failures_ = 0; }

 private:
  void wait(const Request& request, const std::string& cause, unsigned retries,
            std::optional<std::chrono::seconds> pause);

  Client& client_;
  std::string subject_;
  unsigned failures_ = 0;
};

}  // namespace lens::remote
