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

  // Only attempts in a row that bring next to nothing count.
  void note_progress() { failures_ = 0; }

 private:
  struct Fault {
    std::string cause;
    const char* remedy;
    std::optional<std::chrono::seconds> pause = {};  // that the server asks for
    std::chrono::seconds shortest_pause = {};
  };

  void wait(const Request& request, const Fault& fault, unsigned retries);

  Client& client_;
  std::string subject_;
  unsigned failures_ = 0;
};

}  // namespace lens::remote
